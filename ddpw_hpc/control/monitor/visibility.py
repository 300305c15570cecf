"""Waiting for files that a job has written, but that a caching file system does not show yet."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from ...machine import processes
from ...spec.errors import WaitTimeoutError
from ...spec.kinds import kind_of
from ...store import records
from ...store.folder import JobFolder
from ...store.schema import End
from . import downloads
from .patience import time_left

_CACHE = 60.0
"""The longest time for which NFS, by default, trusts what it knows of a file or a folder."""
_CLOCK_SKEW = 60.0


def _is_written_elsewhere(job: JobFolder) -> bool:
    """Whether the host that writes a job's folder may differ from the one that reads it."""
    if job.manifest.away:
        return any(kind_of(place.target, place.site).in_scheduler for place in job.places())
    if job.kind.in_scheduler or (job.manifest.in_process and job.platform.n_nodes > 1):
        return True
    handle = job.current().handle()
    return bool(handle and handle.process and handle.process.host != processes.host())


def lag(job: JobFolder, end: End) -> float:
    """Return for how many more seconds a cache may hide what was written before `end`."""
    left = min(_CACHE, end.time + _CACHE + _CLOCK_SKEW - time.time())
    return left if left > 0 and _is_written_elsewhere(job) else 0


def uncover(job: JobFolder, path: Path) -> None:
    """Drop what this host has cached of `path`, and of the job's folders above it.

    Only names that are listed are touched, because a missing name would be cached as missing.
    """
    reached = job.path
    for name in path.relative_to(job.path).parts:
        if name not in records.names_in(reached, fresh=True):
            return
        reached /= name
    records.refresh(reached)


def await_files(
    job: JobFolder,
    end: End,
    kind: str,
    missing: Callable[[], list[Path]],
    fetch: Callable[[], bool] | None = None,
) -> list[Path]:
    """Wait until `missing` returns no path, and return those that it still does after that.

    The files are of one `kind`, and were written before `end`. If the job is away, they are asked
    for again. `fetch` may do that instead, and returns whether it got through.
    """
    if not (paths := missing()):
        return []
    start, longest = time.monotonic(), lag(job, end)
    while True:
        if job.manifest.away:
            is_reachable = fetch() if fetch else downloads.bring(job, kind, again=True)
        else:
            is_reachable = True
            for path in paths:
                uncover(job, path)
        waited = time.monotonic() - start
        if not (paths := missing()) or waited >= longest or not is_reachable:
            return paths
        if not time_left():
            raise WaitTimeoutError(
                f"The wait for job {job.id} has timed out. The job has ended, but the file system "
                f"does not show {paths[0]} here yet. Try again in a minute."
            )
        time.sleep(min(max(waited / 4, 0.1), 3, time_left()))
