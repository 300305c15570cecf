"""The first process of a node. It adopts all that starts there, and ends it when the node ends.

Each line on standard input is a command to start. The end of that input, or SIGTERM, is the end.
"""

import ctypes
import json
import os
import select
import signal
import socket
import sys
import time

SUBREAPER, DROP_CAPABILITY, NO_NEW_PRIVILEGES, CAP_SYS_BOOT = 36, 24, 38, 22
NEW_MOUNTS, BIND, ALL_PRIVATE = 0x20000, 0x1000, 0x4000 | 0x40000
libc = ctypes.CDLL(None)


def disarm(substitute, programs):
    """PATH already hides the programs that would stop the real machine. This holds without it."""
    libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)  # No sudo.
    libc.prctl(DROP_CAPABILITY, CAP_SYS_BOOT, 0, 0, 0)
    if libc.unshare(NEW_MOUNTS) == 0 and libc.mount(None, b"/", None, ALL_PRIVATE, None) == 0:
        for path in programs:
            assert libc.mount(substitute.encode(), path.encode(), None, BIND, None) == 0


def start(argv, env, reading, writing, errors):
    streams = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate((reading, writing, errors))]
    defaults = (signal.SIGCHLD, signal.SIGPIPE, signal.SIGINT, signal.SIGHUP)
    os.posix_spawn(argv[0], argv, env, file_actions=streams, setsigdef=defaults)


def descendants():
    children = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(pid))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def end_all():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while found := descendants():
        # As in a power cut, none gets to see another one die.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in found:
                try:
                    os.kill(pid, number)
                except ProcessLookupError:
                    continue
        time.sleep(0.01)


def serve(listener, sshd):
    nothing, pending = os.open(os.devnull, os.O_RDWR), b""
    while True:
        ready = select.select([0, listener], [], [])[0]
        if listener in ready:
            with listener.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                start(sshd, {}, connection.fileno(), connection.fileno(), nothing)
        if 0 in ready:
            if not (data := os.read(0, 1 << 16)):
                return
            *lines, pending = (pending + data).split(b"\n")
            for argv, env in map(json.loads, lines):
                start(argv, env, nothing, 1, 1)


def main(settings):
    assert libc.prctl(SUBREAPER, 1, 0, 0, 0) == 0
    disarm(settings["substitute"], settings["programs"])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.set_inheritable(settings["listener"], False)
    try:
        with socket.socket(fileno=settings["listener"]) as listener:
            serve(listener, settings["sshd"])
    finally:
        end_all()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
