"""A pipe through the OpenSSH client, which can share one login among many processes."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import time
from contextlib import nullcontext

from ..spec.address import Address
from ..spec.errors import LoginError, UnreachableError
from . import pipe, prompts
from .ssh_child import Child, login_failure, private, unreachable
from .ssh_config import CONNECT_TIMEOUT_S, Settings

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def open_pipe(address: Address, settings: Settings, command: str) -> pipe.Pipe:
    """Run a command on the host through `ssh`, and return its pipe once the login has succeeded."""
    if not shutil.which("ssh"):
        raise LoginError(
            f"{address.host!r} is to be reached with the OpenSSH client, but `ssh` is not on "
            'PATH. Install it, or set transport = "paramiko".'
        )
    terminal = prompts.possible() and not settings.batch and address.known_hosts is None
    shared = settings.control_path is not None and os.path.exists(settings.control_path)
    # The client gives no sign that the login has succeeded, so the login shell prints a mark.
    mark = f"ddpw-{os.urandom(8).hex()}"
    line = [*arguments(address, settings, terminal), f"echo {mark}; {command}"]
    with prompts.turn() if terminal and not shared else nullcontext():
        opened = _Pipe(settings.alias, Child(line))
        try:
            opened.await_login(f"{mark}\n".encode(), terminal)
        except BaseException:
            opened.close(grace=0)
            raise
    return opened


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def arguments(address: Address, settings: Settings, terminal: bool) -> list[str]:
    """Return the `ssh` command line, without the remote command."""
    line, options = ["ssh", "-T", "-x"], ["ClearAllForwardings=yes", *settings.overrides]
    if address.known_hosts is not None:
        line += ["-F", os.devnull]
        options += ["IdentityAgent=none", "StrictHostKeyChecking=accept-new"]
        options.append(f"UserKnownHostsFile={_quoted(settings.user_known_hosts[0])}")
        options.append(f"GlobalKnownHostsFile={os.devnull}")
    if address.identity_file:
        options += [f"IdentityFile={_quoted(settings.identity_files[0])}", "IdentitiesOnly=yes"]
    if address.proxy_command:
        options.append(f"ProxyCommand={address.proxy_command}")
    if address.port:
        line += ["-p", str(address.port)]
    if address.shared_in:
        # The socket's path is relative, because it may have only about 100 characters.
        line = ["sh", "-c", 'cd "$0" && exec "$@"', address.shared_in, *line]
        options += ["ControlMaster=auto", "ControlPath=.connection-%L", "ControlPersist=60"]
    options += _guards(settings, terminal)
    return [*line, *(word for option in options for word in ("-o", option)), "--", address.host]


def _guards(settings: Settings, terminal: bool) -> list[str]:
    # A quieter ssh would hide why it failed.
    options = ["PermitLocalCommand=no", "LogLevel=INFO"]
    if not terminal:
        options.append("BatchMode=yes")
    # The timeout would also run while the user answers a host on the way.
    if not settings.connect_timeout and not (
        terminal and (settings.jump or settings.proxy_command)
    ):
        options.append(f"ConnectTimeout={CONNECT_TIMEOUT_S}")
    if settings.checking == "no":
        options.append("StrictHostKeyChecking=accept-new")  # `no` lets a changed key pass.
    if settings.jump and (not terminal or _lax(settings.jump)):
        options.append(f"ProxyCommand={_through(settings.jump, settings, terminal)}")
        if settings.control_path:
            # Keep the path, since newer clients derive it from ProxyJump too.
            options.append(f"ControlPath={_quoted(settings.control_path)}")
    return options


def _lax(hop: Settings | None) -> bool:
    return hop is not None and (hop.checking == "no" or _lax(hop.jump))


def _through(hop: Settings, to: Settings, terminal: bool) -> str:
    """Return a ProxyCommand that does what ProxyJump would, but with our options.

    With ProxyJump, ssh passes none of our options to the jump hosts.
    """
    options = _guards(hop, terminal)
    if hop.jump and not any(option.startswith("ProxyCommand=") for option in options):
        options.append(f"ProxyCommand={_through(hop.jump, hop, terminal)}")
    line = ["ssh", "-l", hop.user, "-p", str(hop.port), "-W", f"[{to.hostname}]:{to.port}"]
    line += [word for option in options for word in ("-o", option)]
    return shlex.join([*line, "--", hop.alias]).replace("%", "%%")


class _Pipe:
    """A Pipe over the standard streams of an OpenSSH client."""

    def __init__(self, host: str, child: Child) -> None:
        self._host, self._child, self._owner = host, child, os.getpid()
        self._early = b""
        # A second handle, so that reading and writing each have their own timeout.
        self._input = private(child.socket.dup())

    def await_login(self, mark: bytes, terminal: bool) -> None:
        """Wait until the login shell has printed the mark, or raise if the login fails."""
        limit = prompts.PATIENCE_S if terminal else pipe.STALL_S
        deadline, shown = time.monotonic() + limit, 0
        while mark not in self._early:
            if time.monotonic() > deadline:
                raise unreachable(self._host, f"the login did not end within {limit:.0f} s")
            try:
                data = self._receive(1 << 16, 2)
            except TimeoutError:
                if terminal:  # The host may be waiting for the user to follow its instructions.
                    said = self.errors()
                    prompts.tell(said[shown:])
                    shown = len(said)
                continue
            if not data:
                raise self._not_in()
            self._early += data
        self._early = self._early.replace(mark, b"", 1)

    def _not_in(self) -> UnreachableError:
        code = self._child.code(5)
        if code is None or not 0 <= code < 255:
            return login_failure(self._host, self.errors())
        said = prompts.printable(self._early.decode(errors="replace") + self.errors())
        return LoginError(
            f"{self._host!r} let us in but ran no command: {said.strip()[-500:] or 'no output'}\n"
            f"Check that `ssh {self._host} echo hello` works."
        )

    def _receive(self, size: int, timeout: float) -> bytes:
        try:
            self._child.socket.settimeout(max(timeout, 0.001))
            return self._child.socket.recv(size)
        except ConnectionResetError:  # The client ended without reading all that we sent.
            return b""

    def _lost(self) -> UnreachableError:
        return unreachable(self._host, "the connection was lost")

    def read(self, size: int, timeout: float) -> bytes:
        if self._early:
            data, self._early = self._early[:size], self._early[size:]
            return data
        try:
            data = self._receive(size, timeout)
        except TimeoutError:
            raise unreachable(self._host, f"no answer within {timeout:g} s") from None
        except OSError:
            raise self._lost() from None
        # ssh reserves the exit code 255 for its own failures.
        if not data and not 0 <= (self._child.code(5) or 0) < 255:
            raise self._lost()
        return data

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            self._input.settimeout(pipe.STALL_S)
            while rest:
                rest = rest[self._input.send(rest, _NO_SIGPIPE) :]
        except TimeoutError:
            raise unreachable(self._host, f"it took no data for {pipe.STALL_S:g} s") from None
        except OSError:
            raise self._lost() from None

    def errors(self) -> str:
        return self._child.errors() if os.getpid() == self._owner else ""

    def close(self, grace: float = 0.5) -> None:
        if os.getpid() == self._owner:
            self._input.close()
            self._child.close(grace)
