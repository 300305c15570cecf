"""A local program that carries a connection: the OpenSSH client, or a ProxyCommand."""

from __future__ import annotations

import atexit
import os
import re
import select
import signal
import socket
import subprocess
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress

from ..spec.errors import LoginError, UnreachableError
from . import prompts
from .pipe import Tail

_running: set[Child] = set()
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

# What ssh says when another try would end the same way, and what to do about it.
_LASTING = {
    r"REVOKED HOST KEY|revoked by file": "Its host key is revoked. Tell its administrators.",
    r"HOST IDENTIFICATION HAS CHANGED|Host key for \S+ has changed": (
        "Its host key has changed. If its administrators confirm that, remove the old one with "
        "`ssh-keygen -R`."
    ),
    r"Host key verification failed": (
        "Its host key is unknown. Run `ssh {host}` on a terminal to check and accept it."
    ),
    r"Permission denied \(|Too many authentication failures": (
        "Check that `ssh {host}` works. Without a terminal, it must need no answer: add the key "
        "to ssh-agent, or open a shared connection (ControlMaster) first."
    ),
    r"Unable to negotiate|Bad configuration|Bad owner|administratively prohibited"
    r"|too long for Unix|ControlPath too long|unix_listener: cannot bind"
    r"|exec: .*not found|command not found": "Correct your SSH configuration for it.",
}


def login_failure(host: str, said: str) -> UnreachableError:
    """Return the error for a program that wrote `said` and ended before the login succeeded."""
    words = " ".join(prompts.printable(said).strip().splitlines()[-3:]) or "no reason was given"
    for pattern, advice in _LASTING.items():
        if re.search(pattern, said):
            return LoginError(f"Cannot log in to {host!r}: {words}\n{advice.format(host=host)}")
    return unreachable(host, words)


def unreachable(host: str, reason: object) -> UnreachableError:
    """Return the error for a host that cannot be reached, with advice on what to check."""
    return UnreachableError(
        f"Cannot reach {host!r}: {str(reason).rstrip('.')}. "
        f"Check your network or VPN, and that `ssh {host}` works."
    )


def private(end: socket.socket) -> socket.socket:
    """Register a socket to be closed in any forked process, and return it.

    A forked process can then neither corrupt the stream nor hold it open.
    """
    _sockets.add(end)
    return end


class Child:
    """A child process whose stdin and stdout are the other end of `self.socket`."""

    def __init__(self, command: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        self.socket = private(ours)
        self._tail, self._reading = Tail(), threading.Lock()
        # Without a terminal, ssh would open a password window that nobody may be there to see.
        variables = {} if prompts.possible() else {"SSH_ASKPASS_REQUIRE": "never"}
        # It has to stay in our process group to prompt, and so gets every Ctrl-C. SIGINT is both
        # ignored and blocked: shells may unblock it, and ssh sets a handler when it multiplexes.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                bufsize=0,
                env=variables | dict(os.environ),
            )
            _running.add(self)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        assert self._process.stderr
        self._stderr = self._process.stderr
        os.set_blocking(self._stderr.fileno(), False)
        threading.Thread(target=self._watch, name="ddpw-ssh-child", daemon=True).start()

    def _drain(self) -> bool:
        """Read what is waiting on stderr, and return False once stderr has ended."""
        with self._reading:
            if self._stderr.closed:
                return False
            data = self._stderr.read(1 << 16)
            self._tail.add(data or b"")
            return data != b""

    def _watch(self) -> None:
        # A ControlMaster that stays in the background keeps stderr open, so its end may never come.
        poll = select.poll()
        poll.register(self._stderr, select.POLLIN)
        while self._process.poll() is None and self._drain():
            poll.poll(500)
        self._drain()
        with self._reading:
            self._stderr.close()
        self._process.wait()
        _running.discard(self)

    def errors(self) -> str:
        """Return the last few kilobytes of the process's stderr."""
        self._drain()
        return str(self._tail)

    def code(self, timeout: float) -> int | None:
        """Return the exit code, or None if the process still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def close(self, grace: float = 0) -> None:
        """Close the socket, and end the process unless it exits within `grace` seconds."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        if self.code(grace) is None:
            self._process.terminate()
            if self.code(2) is None:
                self._process.kill()


@atexit.register
def _close_all() -> None:
    for child in list(_running):
        child.close()


def _after_fork() -> None:
    _running.clear()
    for end in list(_sockets):
        end.close()


os.register_at_fork(after_in_child=_after_fork)
