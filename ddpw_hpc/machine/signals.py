"""Waiting in a way that a signal or a child's end cuts short."""

from __future__ import annotations

import os
import selectors
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType

from .exits import exit_with

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
WARNINGS = (
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT, signal.SIGXCPU),
    *[signal.SIGURG] * (sys.platform == "linux"),  # Elsewhere it asks for a rank's stack.
)
FOR_THE_TASK = (*_ENDING, *WARNINGS)
"""The signals that sites and users send to a job, and that none of our processes may die of."""
NUDGE = signal.SIGWINCH  # Harmless to an agent that has no handlers yet.
_HANDLED = (signal.SIGCHLD, signal.SIGCONT, NUDGE, *FOR_THE_TASK)
_HERALDED_WITHIN = 1.0


class Events:
    """The signals and pipes that a supervisor, a guard or an agent waits for, all in one wait."""

    def __init__(self) -> None:
        self.terminations: list[float] = []
        """When each signal came that tells a process to end, such as SIGTERM."""
        self.nudged = False
        """Set by a signal that asks for a look at the job folder."""
        self.on_signal: Callable[[int, float], object] = lambda number, when: None
        """What to call at once with each signal that is meant for the task, and its time."""
        self._heralded = 0.0
        self._selector = selectors.PollSelector()
        self._wake, self._waker = os.pipe()
        self._lasting: set[int] = set()
        os.set_blocking(self._waker, False)
        self.watch(self._wake, lambda data: None, lasting=True)
        self.claim_signals()

    def claim_signals(self) -> None:
        """Install this object's signal handlers.

        Call it again after importing a library that may have installed handlers of its own.
        """
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in _HANDLED:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        now = time.time()
        if number == signal.SIGCONT:
            self._heralded = now
        elif number in FOR_THE_TASK:
            when = self._heralded if now - self._heralded < _HERALDED_WITHIN else now
            self._heralded = 0.0
            self.note(number, when)
            self.on_signal(number, when)
        elif number == NUDGE:
            self.nudged = True

    def note(self, number: int, when: float) -> None:
        """Note a signal that is meant for the task, as if this process had got it."""
        self.nudged = True
        if number in _ENDING:
            self.terminations.append(when)

    def await_heralded(self) -> None:
        """If SIGCONT has just come, wait a moment for the SIGTERM that Slurm sends after it.

        Slurm signals one process after another, so a rank may have ended before our turn comes.
        """
        while 0 <= time.time() - self._heralded < _HERALDED_WITHIN:
            self.wait(0.02)

    def watch(
        self, descriptor: int, on_data: Callable[[bytes], None], *, lasting: bool = False
    ) -> None:
        """Pass on what arrives on a pipe, and close it at its end.

        `close_pipes` leaves a `lasting` one open.
        """
        os.set_blocking(descriptor, False)

        def read() -> None:
            if data := os.read(descriptor, 1 << 16):
                on_data(data)
            else:
                self._forget(descriptor)

        self._selector.register(descriptor, selectors.EVENT_READ, read)
        if lasting:
            self._lasting.add(descriptor)

    def when_readable(self, descriptor: int, call: Callable[[], object]) -> None:
        """Call back whenever a socket has something to read.

        This watches a copy of the descriptor, so the caller still has to close its own.
        """
        copy = os.dup(descriptor)
        self._selector.register(copy, selectors.EVENT_READ, call)
        self._lasting.add(copy)

    def wait(self, seconds: float) -> bool:
        """Sleep until something happens, for at most `seconds`, and return whether anything did."""
        ready = self._selector.select(max(seconds, 0))
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _forget(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)
        self._lasting.discard(descriptor)
        os.close(descriptor)

    def close_pipes(self) -> None:
        for key in list(self._selector.get_map().values()):
            if key.fd not in self._lasting:
                self._forget(key.fd)

    def fork(self) -> int:
        """Fork a child with none of these pipes, and a new interpreter's signal handling."""
        # A signal in between would run the parent's handler in the child, and be lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FOR_THE_TASK)
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            for number in _HANDLED:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._lasting.clear()
            self.close_pipes()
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
