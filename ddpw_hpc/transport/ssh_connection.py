"""This process's paramiko connections: one to each host, made when it is first needed."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from contextlib import suppress

import paramiko
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

from ..spec.errors import LoginError
from . import host_keys, login, prompts
from .ssh_child import login_failure, unreachable
from .ssh_config import CONNECT_TIMEOUT_S, Settings
from .ssh_wire import FAILURES, Wire, dial

KEEPALIVE_S = 15.0

_connections: dict[Settings, Connection] = {}
_locks: dict[Settings, threading.Lock] = {}
_inherited: list[Connection] = []

# paramiko logs a traceback for each failure that it also raises.
_log = logging.getLogger("ddpw_hpc.paramiko")
_log.addHandler(logging.NullHandler())
_log.propagate = False


class Connection(paramiko.Transport):
    """A paramiko connection that prefers known host keys, and notices when the host goes silent."""

    def __init__(self, wire: Wire, known: host_keys.Known) -> None:
        super().__init__(wire, default_window_size=1 << 24)  # type: ignore[arg-type]
        self.set_log_channel(_log.name)
        security = self.get_security_options()
        # GCM needs no separate checksum, which halves the work for each byte.
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "-gcm" not in cipher)
        self.wire = wire
        self.farewell = ""
        """What the host said when it hung up."""
        self.is_destination = False
        """Whether it has run commands, as opposed to serving only as a jump to other hosts."""
        self._known = known
        self._ended = threading.Event()

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self._known.prefer(super().preferred_keys)

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        message.get_int()
        self.farewell = prompts.printable(message.get_binary().decode(errors="replace"))

    def keep_alive(self) -> None:
        """Ask the host for a sign of life at intervals, until the connection ends.

        paramiko's own keepalives ask for no answer, and so cannot notice a lost host.
        """
        while not self._ended.wait(KEEPALIVE_S) and self.is_active():
            self.wire.expect()
            with suppress(*FAILURES):
                self.global_request("keepalive@openssh.com")

    def close(self) -> None:
        self._ended.set()
        super().close()
        self.wire.close()


def to(settings: Settings) -> tuple[Connection, bool]:
    """Return a logged-in connection to the host, and whether this call made it."""
    with _locks.setdefault(settings, threading.Lock()):
        connection = _connections.get(settings)
        if connection and connection.is_active():
            return connection, False
        _connections[settings] = connection = _connect(settings)
        return connection, True


def forget(settings: Settings) -> None:
    """Close the connection to a host, and those to its jump hosts unless they have another use."""
    if connection := _connections.pop(settings, None):
        connection.close()
    if settings.jump and all(other.jump != settings.jump for other in list(_connections)):
        through = _connections.get(settings.jump)
        if through and not through.is_destination:
            forget(settings.jump)


def _connect(settings: Settings) -> Connection:
    known = host_keys.read(settings)
    wire = _through(settings, settings.jump) if settings.jump else dial(settings)
    connection = Connection(wire, known)
    try:
        _shake_hands(connection, settings)
        host_keys.verify(settings, known, connection.get_remote_server_key())
        login.log_in(connection, settings)
    except BaseException:
        connection.close()
        raise
    threading.Thread(target=connection.keep_alive, name="ddpw-ssh-alive", daemon=True).start()
    return connection


def _through(settings: Settings, jump: Settings) -> Wire:
    while True:
        connection, fresh = to(jump)
        try:
            return Wire(
                connection.open_channel(
                    "direct-tcpip",
                    (settings.hostname, settings.port),
                    ("127.0.0.1", 0),
                    timeout=settings.connect_timeout or CONNECT_TIMEOUT_S,
                )
            )
        except FAILURES as error:
            if getattr(error, "code", None) == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise LoginError(
                    f"{jump.alias!r} forbids forwarding to {settings.alias!r}. "
                    "Check the ProxyJump in your SSH configuration."
                ) from None
            if fresh or connection.is_active():
                place = f"{settings.hostname} port {settings.port}"
                raise unreachable(
                    settings.alias, f"{jump.alias!r} cannot connect to {place}"
                ) from None


def _shake_hands(connection: Connection, settings: Settings) -> None:
    proxy = connection.wire.proxy
    # A proxy may have questions of its own for the user.
    usual = prompts.PATIENCE_S if proxy and prompts.possible() else CONNECT_TIMEOUT_S
    connection.banner_timeout = connection.handshake_timeout = settings.connect_timeout or usual
    try:
        connection.start_client(timeout=2 * connection.banner_timeout)
        connection.get_remote_server_key()
    except paramiko.ssh_exception.IncompatiblePeer as error:
        raise LoginError(
            f'Cannot log in to {settings.alias!r}: {error}. Set transport = "openssh" for it.'
        ) from None
    except (*FAILURES, ValueError):
        if proxy and proxy.code(1) is not None:
            said = proxy.errors() or f"its ProxyCommand ended with code {proxy.code(0)}"
            raise login_failure(settings.alias, said) from None
        reason = f"no SSH server answered on {settings.hostname} port {settings.port}"
        raise unreachable(settings.alias, connection.farewell or reason) from None


@atexit.register
def _close_all() -> None:
    for connection in reversed(list(_connections.values())):
        connection.close()


def _after_fork() -> None:
    # Keep the parent's connections referenced, because collecting a channel takes locks that no
    # thread is left to release.
    _inherited.extend(_connections.values())
    _connections.clear()
    _locks.clear()


os.register_at_fork(after_in_child=_after_fork)
