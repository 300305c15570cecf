"""Watching a job cheaply: its folder is listed at intervals, and its state is asked for rarely."""

from __future__ import annotations

import time

from ...machine import processes
from ...spec.states import State
from ...store.folder import Attempt, JobFolder, numbered
from ...store.schema import Process
from ...targets.protocol import Report
from . import status

# A job that has been quiet for this many seconds is looked at least often.
_SETTLED = 30.0
_LEAST_PAUSE, _LONGEST_PAUSE = 0.02, 1.2
_LEAST_BETWEEN_STATES, _LONGEST_BETWEEN_STATES = 0.5, 12.0


class Watch:
    """What a waiting caller knows of a job.

    A look lists the folders of the launch and of its last attempt, once each. Working out the state
    costs many more calls. That is done when a look shows progress or the job's supervisor exits,
    and otherwise at longer intervals, to notice a job that has vanished without a trace.
    """

    def __init__(self, job: JobFolder) -> None:
        self.job = job
        self.looks = 0
        self.attempts: list[Attempt] = []
        """The launch's attempts. The last of them keeps the names that the last look found."""
        self._launch = job.current()
        self._report = Report(State.UNKNOWN)
        self._signs: object = None
        self._supervisor: Process | None = None
        self._has_handle = False
        self._changed = time.monotonic()
        self._look_due = self._state_due = 0.0

    def report(self, *, now: bool = False) -> Report:
        """Return the job's state, after a look if one is due or `now` is set."""
        if self._supervisor and not processes.is_alive(self._supervisor):
            self._supervisor, self._changed, now = None, time.monotonic(), True
        if not now and time.monotonic() < self._look_due:
            return self._report
        is_away = bool(self.job.manifest.away)  # Only asking for the state updates a mirror.
        has_news = not is_away and self._look()
        ask = now or is_away or has_news or time.monotonic() >= self._state_due
        if ask:
            self._report, launch = status.status(self.job), self.job.current()
            if is_retried := launch != self._launch:
                self._launch, self._supervisor, self._has_handle = launch, None, False
            if is_away or is_retried:
                self._look()
        quiet = min((time.monotonic() - self._changed) / _SETTLED, 1)
        self._look_due = time.monotonic() + max(quiet * _LONGEST_PAUSE, _LEAST_PAUSE)
        if ask:
            pause = max(quiet * _LONGEST_BETWEEN_STATES, _LEAST_BETWEEN_STATES)
            self._state_due = time.monotonic() + pause
        return self._report

    def _look(self) -> bool:
        """List the launch and its last attempt, and return whether the job has made progress."""
        launch, self.looks = self._launch.listed(), self.looks + 1
        attempts = launch.attempts()
        self.attempts = [*attempts[:-1], *(last.listed() for last in attempts[-1:])]
        names = self.attempts[-1].names() if attempts else []
        if not self._has_handle and (handle := launch.handle()):
            is_here = handle.process and handle.process.host == processes.host()
            self._has_handle, self._supervisor = True, handle.process if is_here else None
        signs = (
            {"submission.json", "handle.json", "end.json"}.intersection(launch.names()),
            len(attempts),
            "end.json" in names,
            len(numbered(names, "done", ".json")) == self.job.platform.n_nodes,
        )
        if has_news := signs != self._signs:
            self._signs, self._changed = signs, time.monotonic()
        return has_news
