"""How far a sweep has come."""

from __future__ import annotations

from dataclasses import dataclass

from ...store.trials import Trials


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
    incomplete = failed = running = 0
    for _, record in trials.incomplete():
        incomplete += 1
        if trials.has_failed(record):
            failed += 1
        elif not ended and not trials.is_due(record):
            running += 1
    return Counts(trials.count, trials.count - incomplete, failed, running)
