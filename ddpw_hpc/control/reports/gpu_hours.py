"""The GPU time that a home's jobs have held on Slurm, from their folders."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...spec.errors import DdpwError
from ...spec.states import State
from ...store.folder import JobFolder
from ...store.home import Home
from ..monitor import downloads
from ..monitor.status import status

_DAY = 86400


@dataclass(frozen=True)
class Row:
    """One target's GPU-hours over the last week, the last month and all time."""

    target: str
    jobs: int
    week: float
    month: float
    """The GPU-hours of the last 30 days."""
    total: float


@dataclass(frozen=True)
class _Span:
    job: str
    target: str
    gpus: int
    start: float
    end: float


def _spans(job: JobFolder, *, is_running: bool) -> Iterator[_Span]:
    current = job.current()
    for launch in job.launches():
        platform = job.under(launch.manifest).platform if job.manifest.revision else job.platform
        gpus = platform.n_nodes * platform.n_gpus_per_node
        if not gpus or not (handle := launch.handle()) or not handle.slurm_id:
            continue
        for run in (launch, *launch.workers()):
            for attempt in (attempts := run.attempts()):
                if not (begin := attempt.begin()):
                    continue
                if end := attempt.end():
                    until = end.time
                elif is_running and launch == current and attempt == attempts[-1]:
                    until = time.time()
                else:  # It was cut off: count up to its last sign of life.
                    seen = (usage.seconds for usage in attempt.usage().values())
                    until = begin.time + max(seen, default=0)
                yield _Span(job.id, job.where, gpus, begin.time, until)


def _hours(spans: list[_Span], since: float) -> float:
    return sum(span.gpus * max(span.end - max(span.start, since), 0) for span in spans) / 3600


class GpuHours:
    """A counter of GPU-hours by target. It caches ended jobs until they are retried."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._ended: dict[str, tuple[int, list[_Span]]] = {}

    def rows(self) -> list[Row]:
        spans, unknown = [], []
        for job in self._home.jobs():
            launches, known = self._ended.get(job.id, (None, []))
            if launches == len(job.launches()):
                spans += known
            else:
                unknown.append(job)
        downloads.look_ahead(unknown)
        for job in unknown:
            with suppress(DdpwError):
                spans += self._look_at(job)
        by_target, now = defaultdict(list), time.time()
        for span in spans:
            by_target[span.target].append(span)
        return [
            Row(
                target,
                len({span.job for span in own}),
                *(_hours(own, since) for since in (now - 7 * _DAY, now - 30 * _DAY, 0)),
            )
            for target, own in sorted(by_target.items())
        ]

    def _look_at(self, job: JobFolder) -> list[_Span]:
        launches, report = len(job.launches()), status(job)
        spans = list(_spans(job, is_running=report.state is State.RUNNING))
        # Wait before caching, because a cancellation is recorded before the attempt has ended.
        if report.end and time.time() - report.end.time > 120:
            self._ended[job.id] = launches, spans
        return spans
