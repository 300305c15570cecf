"""Messages over a byte stream. Each is JSON, with bytes attached."""

from __future__ import annotations

import json
import struct
import threading
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

from ..spec.errors import UnreachableError

Message = tuple[Any, bytes]
_HEAD = struct.Struct(">?II")
_PACKET = 1 << 19
_SAMPLE = 1 << 13


class Wire:
    """Sends and receives messages in packets, which are compressed where that helps.

    Small messages travel together, so that a thousand files cost no more waits than one.
    """

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        self._read, self._write = read, write
        self._heads: list[tuple[Any, int]] = []
        self._attached = bytearray()
        self._inbox: deque[Message] = deque()
        self._lock = threading.Lock()

    def send(self, head: Any, attached: bytes = b"", *, flush: bool = True) -> None:
        """Queue a message, and send the queue if `flush` is true or a packet is full."""
        with self._lock:
            self._heads.append((head, len(attached)))
            self._attached += attached
            if flush or len(self._attached) >= _PACKET or len(self._heads) >= 5000:
                text = json.dumps(self._heads, separators=(",", ":")).encode()
                body, self._heads, self._attached = text + self._attached, [], bytearray()
                sample = body[-_SAMPLE:]
                shrinks = len(zlib.compress(sample, 1)) < 0.9 * len(sample)
                body = zlib.compress(body, 1) if shrinks else body
                self._write(_HEAD.pack(shrinks, len(text), len(body)) + body)

    def _exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := self._read(size - len(data))):
                raise UnreachableError("The connection was closed.")
            data += more
        return bytes(data)

    def receive(self) -> Message:
        if not self._inbox:
            packed, position, size = _HEAD.unpack(self._exactly(_HEAD.size))
            body = zlib.decompress(self._exactly(size)) if packed else self._exactly(size)
            for head, length in json.loads(body[:position]):
                self._inbox.append((head, body[position : position + length]))
                position += length
        return self._inbox.popleft()
