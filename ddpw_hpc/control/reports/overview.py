"""A short overview of each job, for `ddpw top` and for notebooks."""

from __future__ import annotations

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass

from ...spec.cards import card
from ...spec.errors import DdpwError
from ...spec.units import show_bytes, show_seconds
from ...store.folder import JobFolder
from ...store.home import Home
from ..monitor import downloads, metrics
from . import summaries
from .summaries import Summary

_RESCAN = 60.0


@dataclass(frozen=True)
class Overview:
    """A job's summary, with a line on its use of resources and a line for one metric."""

    job: Summary
    use: str = ""
    metric: str = ""


def overview_of(job: JobFolder) -> Overview:
    row = summaries.summary(job)
    with suppress(DdpwError):
        # The metrics of a job that has ended are not worth a connection.
        found = metrics.of(job, fetch=not row.state.is_final)
        name = next((name for name in found if "loss" in name), next(iter(found), None))
        line = next(metrics.lines({name: found[name]})).strip() if name else ""
        return Overview(row, _use(job), line)
    return Overview(row)


def _use(job: JobFolder) -> str:
    """Describe the average GPU or CPU use so far and the peak memory, over all nodes."""
    nodes = [usage for last in job.current().latest_attempts() for usage in last.usage().values()]
    if not nodes:
        return ""
    cores = sum(usage.cpu_seconds / max(usage.seconds, 0.01) for usage in nodes)
    loads = [usage.gpu_utilisation for usage in nodes if usage.gpu_utilisation is not None]
    first = f"GPU {sum(loads) / len(loads):.0f}%" if loads else f"CPU {cores:.1f}"
    return f"{first}, {show_bytes(sum(usage.peak_memory for usage in nodes))}"


class Watch:
    """A view of a home's jobs that is refreshed repeatedly."""

    def __init__(self, home: Home) -> None:
        self._home, self._due = home, 0.0
        self._open: list[JobFolder] = []

    def look(self, ended: int) -> list[Overview]:
        """Return all unfinished jobs, however old, and then the newest `ended` of the others."""
        newest = list(itertools.islice(self._home.jobs(), ended + len(self._open) + 50))
        if is_due := time.monotonic() >= self._due:
            self._due = time.monotonic() + _RESCAN
        known = dict.fromkeys(self._home.jobs() if is_due else [*newest, *self._open])
        self._open = [job for job in known if _is_open(job)]
        others = [job for job in newest if job not in self._open][:ended]
        downloads.look_ahead(self._open)
        return sorted(map(overview_of, [*self._open, *others]), key=lambda g: g.job.state.is_final)


def _is_open(job: JobFolder) -> bool:
    launches = job.launches()
    return bool(launches) and "end.json" not in launches[-1].names()


def as_html(kind: str, job: JobFolder) -> str:
    seen = overview_of(job)
    row = seen.job
    rows = {
        "state": row.state,
        "target": row.target and row.target + (f", job {row.slurm_id}" if row.slurm_id else ""),
        "ranks": row.world_size,
        "time": row.seconds and show_seconds(row.seconds),
        "trials": row.trials,
        "metric": seen.metric,
        "use": seen.use,
        "note": row.message,
    }
    return card(f"{kind} {row.id} ({row.name})", rows)
