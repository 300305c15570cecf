"""Pipe: the standard streams of a command on another host."""

from __future__ import annotations

from typing import Protocol

STALL_S = 60.0
"""The seconds for which a host may take no data before it counts as lost."""


class Pipe(Protocol):
    """The standard streams of a command on another host.

    One thread may read while another writes. A pipe belongs to the process that opened it.
    """

    def read(self, size: int, timeout: float) -> bytes:
        """Return from one to `size` bytes of the command's stdout, or no bytes at its end.

        Raises UnreachableError if the connection is lost, or if nothing comes in time. After a
        timeout the pipe can still be used.
        """

    def write(self, data: bytes) -> None:
        """Send all the data. Raises UnreachableError if the connection is lost or stalls."""

    def errors(self) -> str:
        """Return the last few kilobytes of the command's stderr."""

    def close(self) -> None:
        """End the command's stdin and stop listening. It may be called again."""


class Tail:
    """A buffer that keeps the last 8 KiB of a stream of any length."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-8192:]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace").replace("\r\n", "\n")
