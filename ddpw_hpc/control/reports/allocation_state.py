"""Saying how long a held allocation has been idle, and how long it has left."""

from __future__ import annotations

import time

from ...spec.units import show_seconds
from ...store.allocations import ACTIVITY, Activity
from ...store.folder import JobFolder
from ...store.schema import End


def line(job: JobFolder, end: End | None) -> str:
    """Return a sentence on an allocation that has started. For any other job it is empty."""
    terms = job.manifest.terms
    attempt = job.current().last_attempt() if terms else None
    if not terms or not attempt:
        return ""
    limit = show_seconds(terms.idle)
    if end:
        return f"It was released after {limit} without a run." * (end.reason == "completed")
    now, begin, activity = time.time(), attempt.begin(), attempt.read(ACTIVITY, Activity)
    use = "starting" if not activity else "in use"
    if activity and activity.idle_since:
        use = f"idle for {show_seconds(round(max(now - activity.idle_since, 0)))} of {limit}"
    if not (begin and begin.deadline):
        return f"Allocation {use}, with no time limit."
    return f"Allocation {use}, with {show_seconds(round(max(begin.deadline - now, 0)))} left."
