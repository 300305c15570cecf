"""Waiting in a way that a signal or a child's end cuts short."""

from __future__ import annotations

import os
import selectors
import signal
import time
from collections.abc import Callable
from types import FrameType

from .exits import exit_with

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Sites and users send these to every process of a job as warnings. They are meant for the task.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
NUDGE = signal.SIGWINCH  # Harmless to an agent that has no handlers yet.
_HANDLED = (signal.SIGCHLD, NUDGE, *_ENDING, *_WARNINGS)


class Events:
    """The signals and pipes that a supervisor, a guard or an agent waits for, all in one wait."""

    def __init__(self) -> None:
        self.terminations: list[float] = []
        """When each SIGTERM, SIGINT or SIGHUP came."""
        self.nudged = False
        """Set by a signal that asks for a look at the job folder."""
        self._selector = selectors.PollSelector()
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self.watch(self._wake, lambda data: None)
        self.claim_signals()

    def claim_signals(self) -> None:
        """Install this object's signal handlers.

        Call it again after importing a library that may have installed handlers of its own.
        """
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in _HANDLED:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number in _ENDING:
            self.terminations.append(time.time())
        self.nudged = self.nudged or number != signal.SIGCHLD

    def watch(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        """Pass on what arrives on a pipe, and close it at its end."""
        os.set_blocking(descriptor, False)
        self._selector.register(descriptor, selectors.EVENT_READ, on_data)

    def wait(self, seconds: float) -> bool:
        """Sleep until something happens, for at most `seconds`, and return whether anything did."""
        ready = self._selector.select(max(seconds, 0))
        for key, _ in ready:
            if data := os.read(key.fd, 1 << 16):
                key.data(data)
            else:
                self._forget(key.fd)
        return bool(ready)

    def _forget(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)
        os.close(descriptor)

    def close_pipes(self) -> None:
        for key in list(self._selector.get_map().values()):
            if key.fd != self._wake:
                self._forget(key.fd)

    def fork(self) -> int:
        """Fork a child with none of these pipes, and a new interpreter's signal handling."""
        # A signal in between would run the parent's handler in the child, and be lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            for number in _HANDLED:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.close_pipes()
            self._forget(self._wake)
            os.close(self._waker)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def run_forked(self, work: Callable[[], int]) -> int:
        """Start a child that exits with what `work` returns."""
        pid = self.fork()
        if pid == 0:
            exit_with(work)
        return pid


def pause_after(age: float, longest: float = 1.0) -> float:
    """Return the pause between looks at a folder, after `age` seconds of waiting.

    It is brief at first, and then grows to spare the file server.
    """
    return min(max(age / 20, 0.005), longest)
