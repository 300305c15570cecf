"""A pipe that is one channel of this process's connection to a host."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

import paramiko

from ..spec.errors import LoginError, UnreachableError
from . import pipe, ssh_connection
from .ssh_child import unreachable
from .ssh_config import CONNECT_TIMEOUT_S, Settings
from .ssh_wire import FAILURES


def open_pipe(settings: Settings, command: str) -> pipe.Pipe:
    """Run a command on a new channel of the connection to the host, and return its pipe."""
    channel = _session(settings)
    try:
        # This is never tried twice, because the command may have started.
        channel.exec_command(command.encode(errors="surrogateescape"))
    except FAILURES:
        transport = channel.get_transport()
        with suppress(*FAILURES):
            transport.global_request("keepalive@openssh.com")
        if transport.is_active():
            raise LoginError(
                f"{settings.alias!r} let us in but ran no command. "
                f"Check that `ssh {settings.alias} echo hello` works."
            ) from None
        raise unreachable(settings.alias, "the connection was lost") from None
    return _Pipe(settings.alias, channel)


def _session(settings: Settings) -> paramiko.Channel:
    while True:
        connection, fresh = ssh_connection.to(settings)
        connection.is_destination = True
        timeout = pipe.STALL_S if fresh else max(settings.connect_timeout or 0, CONNECT_TIMEOUT_S)
        try:
            return connection.open_session(timeout=timeout)
        except paramiko.ChannelException:
            raise UnreachableError(
                f"{settings.alias!r} allows no more sessions on one connection (MaxSessions). "
                'Try again when one has ended, or set transport = "openssh".'
            ) from None
        except FAILURES:
            # A connection that died while the laptop slept looks alive until it is used.
            connection.close()
            if fresh:
                raise unreachable(settings.alias, "the connection was lost") from None


class _Pipe:
    """A Pipe over a paramiko channel, with a thread that collects its stderr."""

    def __init__(self, host: str, channel: paramiko.Channel) -> None:
        self._host, self._channel, self._owner = host, channel, os.getpid()
        self._tail = pipe.Tail()
        # A channel has one timeout for all its streams, so keep it short and wait in loops.
        channel.settimeout(0.1)
        self._drainer = threading.Thread(target=self._drain, name="ddpw-ssh-stderr", daemon=True)
        self._drainer.start()

    def _drain(self) -> None:
        while True:
            try:
                data = self._channel.recv_stderr(1 << 16)
            except TimeoutError:
                continue
            except FAILURES:
                return
            if not data:
                return
            self._tail.add(data)

    def _lost(self) -> UnreachableError:
        return unreachable(self._host, "the connection was lost")

    def read(self, size: int, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        while os.getpid() == self._owner:
            try:
                data = self._channel.recv(size)
            except TimeoutError:
                if time.monotonic() < deadline:
                    continue
                raise unreachable(self._host, f"no answer within {timeout:g} s") from None
            except FAILURES:
                break
            if data or self._channel.eof_received or self._channel.exit_status != -1:
                return data
            break
        raise self._lost()

    def write(self, data: bytes) -> None:
        done, moved = 0, time.monotonic()
        while done < len(data):
            try:
                mine = os.getpid() == self._owner
                sent = self._channel.send(data[done : done + (1 << 15)]) if mine else 0
            except TimeoutError:
                if time.monotonic() - moved < pipe.STALL_S:
                    continue
                raise unreachable(self._host, f"it took no data for {pipe.STALL_S:g} s") from None
            except FAILURES:
                sent = 0
            # paramiko silently drops what is sent on a dead connection.
            if not sent or not self._channel.get_transport().is_active():
                raise self._lost()
            done, moved = done + sent, time.monotonic()

    def errors(self) -> str:
        if self._channel.eof_received or self._channel.closed:
            self._drainer.join(1)
        return str(self._tail)

    def close(self) -> None:
        if os.getpid() == self._owner:
            with suppress(*FAILURES):
                self._channel.close()
