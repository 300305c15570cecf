"""How far a sweep has come."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ...store.schema import Try
from ...store.trials import BUCKET, Trials

_LONGEST_PAUSE = 30.0


@dataclass(frozen=True)
class Counts:
    """The number of a sweep's trials, in total and by state."""

    total: int
    completed: int
    failed: int
    running: int

    def __str__(self) -> str:
        rest = ((self.failed, "failed"), (self.running, "running"))
        extra = "".join(f", {count:,} {state}" for count, state in rest if count)
        return f"{self.completed:,}/{self.total:,} completed{extra}"


def count(trials: Trials, *, ended: bool = False) -> Counts:
    return tally(trials, [record for _, record in trials.incomplete()], ended=ended)


def tally(trials: Trials, incomplete: list[Try | None], *, ended: bool = False) -> Counts:
    """Count the trials, given the latest try of each that has not succeeded."""
    failed = sum(map(trials.has_failed, incomplete))
    running = 0 if ended else sum(not trials.is_due(record) for record in incomplete) - failed
    return Counts(trials.count, trials.count - len(incomplete), failed, running)


class Pace:
    """The clock of a caller that reads a sweep's trials again and again.

    A reading opens the record of each trial that runs or has failed. The pause after it grows with
    their number, so that the calls in a second do not: there are about 25 while trials keep ending,
    and about 3 once none has ended for a while.
    """

    def __init__(self) -> None:
        self._due, self._changed = 0.0, time.monotonic()
        self._counts: Counts | None = None

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def note(self, counts: Counts) -> None:
        """Take note of a reading, and set the time of the next."""
        now = time.monotonic()
        if counts != self._counts:
            self._counts, self._changed = counts, now
        calls = 1 + counts.running + counts.failed + (counts.total - counts.completed) // BUCKET
        each = min(max((now - self._changed) / 60, 0.04), 0.3)
        self._due = now + min(calls * each, _LONGEST_PAUSE)
