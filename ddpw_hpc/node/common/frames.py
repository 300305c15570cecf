"""The conversation between a visitor and a job's node, over any stream of bytes.

Each frame is one line of text, because srun passes a task's output on only by whole lines.
"""

from __future__ import annotations

import base64
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...machine import own_sockets
from ...spec.errors import DdpwError

CHUNK = 1 << 15


class Frame(NamedTuple):
    kind: str
    """`ask`, `ready`, `open`, `data`, `end`, `size`, `exit` or `error`."""
    channel: int = 0
    data: bytes = b""

    def line(self) -> bytes:
        return b"%s %d %s\n" % (self.kind.encode(), self.channel, base64.b64encode(self.data))


class Frames:
    """One end of a conversation. Any thread may send, and one may receive."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], object]) -> None:
        """`read` returns some bytes, or none at the stream's end."""
        self.read, self.write, self._lock = read, write, threading.Lock()
        self._frames = self._parse()

    @staticmethod
    def over(connection: socket.socket) -> Frames:
        return Frames(lambda: connection.recv(4 * CHUNK), connection.sendall)

    def send(self, kind: str, channel: int = 0, data: bytes = b"") -> None:
        """Send a frame. If the other end is gone, the receiving thread is the one to find out."""
        with self._lock, suppress(OSError, DdpwError):
            self.write(Frame(kind, channel, data).line())

    def pour(self, read: Callable[[int], bytes], channel: int) -> None:
        """Send all that `read` gives on a channel, and then the channel's end."""
        with suppress(OSError):
            while data := read(CHUNK):
                self.send("data", channel, data)
        self.send("end", channel)

    def __iter__(self) -> Iterator[Frame]:
        return self._frames

    def _parse(self) -> Iterator[Frame]:
        rest = b""
        with suppress(OSError):
            while data := self.read():
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    with suppress(ValueError):  # A site's prolog may print lines of its own.
                        kind, channel, text = line.decode().split(" ")
                        yield Frame(kind, int(channel), base64.b64decode(text, validate=True))


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Tunnel:
    """Sockets at one end of a conversation, each of which is joined to one at the other end."""

    def __init__(self, frames: Frames) -> None:
        self._frames, self._lock = frames, threading.Lock()
        self._sockets: dict[int, socket.socket] = {}
        self._half_closed: set[int] = set()

    def add(self, channel: int, connection: socket.socket, *, announce: bool = False) -> None:
        self._sockets[channel] = connection
        if announce:
            self._frames.send("open", channel)

        def pour() -> None:
            self._frames.pour(connection.recv, channel)
            self._end_one_way(channel)

        in_background(pour)

    def deliver(self, frame: Frame) -> None:
        """Pass the other end's data or end on to its socket."""
        if connection := self._sockets.get(frame.channel):
            with suppress(OSError):
                if frame.kind == "data":
                    connection.sendall(frame.data)
                else:
                    connection.shutdown(socket.SHUT_WR)
            if frame.kind != "data":
                self._end_one_way(frame.channel)

    def _end_one_way(self, channel: int) -> None:
        with self._lock:
            self._half_closed ^= {channel}
            if channel not in self._half_closed:
                self._sockets.pop(channel).close()


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def join_streams(door: str) -> int:
    """Join this process's standard streams to an agent's door, until either side hangs up."""
    try:
        connection = own_sockets.connect(door)
    except OSError as error:
        write_all(1, Frame("error", 0, f"its agent does not answer: {error}".encode()).line())
        return 0

    def inward() -> None:
        with suppress(OSError):
            while data := os.read(0, CHUNK):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    in_background(inward)
    with suppress(OSError):
        while data := connection.recv(CHUNK):
            write_all(1, data)
    return 0
