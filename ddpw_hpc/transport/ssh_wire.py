"""The byte stream under a paramiko connection: a socket, a ProxyCommand or a jump's channel."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

import paramiko

from . import pipe
from .ssh_child import Child, private, unreachable
from .ssh_config import CONNECT_TIMEOUT_S, Settings

FAILURES = (paramiko.SSHException, OSError, EOFError)
"""All the ways in which paramiko reports a broken connection."""

_QUICKACK = getattr(socket, "TCP_QUICKACK", None)


class Wire:
    """A stream for paramiko that gives up on a silent host, for which paramiko would wait
    for ever.
    """

    def __init__(
        self, stream: socket.socket | paramiko.Channel, proxy: Child | None = None
    ) -> None:
        self.proxy = proxy
        self._stream, self._owner = stream, os.getpid()
        self._tcp = stream if isinstance(stream, socket.socket) and not proxy else None
        self._asked: float | None = None
        self._blocked: float | None = None
        self._closed = False  # paramiko reads this, as it would a socket's.

    def expect(self) -> None:
        """Note that an answer is due from the host, so that `recv` gives up if none comes."""
        self._asked = self._asked or time.monotonic()

    def settimeout(self, timeout: float) -> None:
        self._stream.settimeout(timeout)

    def recv(self, size: int) -> bytes:
        if self._tcp and _QUICKACK:
            # Until a session starts, sshd holds back a small packet until the last is
            # acknowledged, and each delayed acknowledgement costs 40 ms.
            self._tcp.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
        try:
            data = self._stream.recv(size)
        except TimeoutError:
            self._give_up_if_long_since(self._asked)
            raise
        self._asked = None
        return data

    def send(self, data: bytes) -> int:
        try:
            sent = self._stream.send(data)
        except TimeoutError:
            self._blocked = self._blocked or time.monotonic()
            self._give_up_if_long_since(self._blocked)
            raise
        self._blocked = None
        return sent

    def _give_up_if_long_since(self, moment: float | None) -> None:
        if moment is not None and time.monotonic() - moment > pipe.STALL_S:
            self.close()
            raise EOFError

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        # paramiko closes every connection at exit, also in a forked process.
        if was_closed or os.getpid() != self._owner:
            return
        if self.proxy:
            self.proxy.close(grace=0.2)
        if self._tcp:
            with suppress(OSError):
                self._tcp.shutdown(socket.SHUT_RDWR)
        with suppress(*FAILURES):
            self._stream.close()


def dial(settings: Settings) -> Wire:
    """Open a stream to a host that needs no jump, directly or through its ProxyCommand."""
    if settings.proxy_command:
        # Use `exec`, as ssh does, so that our child process is the proxy itself and not a shell.
        proxy = Child(["/bin/sh", "-c", f"exec {settings.proxy_command}"])
        return Wire(proxy.socket, proxy)
    place = (settings.hostname, settings.port)
    try:
        stream = socket.create_connection(place, settings.connect_timeout or CONNECT_TIMEOUT_S)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise unreachable(settings.alias, f"{place[0]} port {place[1]}: {reason}") from None
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Wire(private(stream))
