"""The stand-in `colab` command. It hands its arguments to the stand-in's server."""

import _socket
import os
import sys
import time


def connect(port):
    connection = _socket.socket()
    connection.connect(("127.0.0.1", port))
    return connection


def bridge(port, lock):
    import fcntl
    import select

    held = os.open(lock, os.O_RDWR | os.O_CREAT)
    for _ in range(100):  # The last connection may still be closing.
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            time.sleep(0.05)
    else:
        sys.exit("[colab] Already-active SSH session (HTTP 429).")
    connection = connect(port)
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    onward = {0: connection.fileno(), connection.fileno(): 1}
    while True:
        for source in select.select(list(onward), [], [])[0]:
            if not (data := os.read(source, 1 << 16)):
                return
            while data:
                data = data[os.write(onward[source], data) :]


def main(port, key, *arguments):
    body, connection = "\0".join(arguments).encode(), connect(int(port))
    head = f"POST /command HTTP/1.0\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    connection.sendall(f"{head}\r\n\r\n".encode() + body)
    reply = b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()
    if not reply:
        sys.exit("ConnectionError: ('Connection aborted.', RemoteDisconnected())")
    code, out, errors, *node = reply.partition("\r\n\r\n")[2].split("\0")
    print(out, end="", flush=True)
    print(errors, end="", file=sys.stderr, flush=True)
    if node:
        bridge(int(node[0]), node[1])
    sys.exit(int(code))


if __name__ == "__main__":
    main(*sys.argv[1:])
