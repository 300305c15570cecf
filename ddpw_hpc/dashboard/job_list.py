"""The first page: jobs and sweeps, newest first. It reads no further than it shows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..control.monitor import downloads
from ..control.monitor.status import status
from ..control.reports import summaries
from ..spec.errors import StoreError
from ..store.folder import JobFolder
from ..store.home import Home
from .state import INTERVAL, Dashboard, Given

_PAGE = 50
_STATES = {"active": ("pending", "running", "unknown"), "failed": ("failed", "timeout")}


@dataclass(frozen=True)
class _Filter:
    """The search text and the filters that are set on the list of jobs."""

    q: str
    state: str
    target: str
    kind: str

    def names(self, job: JobFolder) -> bool:
        """Whether the job passes all filters but that on its state, which may need its target."""
        try:
            return (
                (not self.kind or (self.kind == "sweep") == bool(job.manifest.sweep))
                and (not self.target or self.target in job.where.split(", "))
                and (not self.q or self._mentions(job))
            )
        except StoreError:
            return False

    def _mentions(self, job: JobFolder) -> bool:
        text = self.q.strip().casefold()
        handle = job.current().handle() if text.isdecimal() else None
        is_named = text in job.manifest.name.casefold() or job.id.startswith(text)
        return is_named or bool(handle and handle.slurm_id == text)

    def has_state(self, job: JobFolder) -> bool:
        try:
            return status(job).state.value in _STATES.get(self.state, (self.state,))
        except StoreError:
            return False


def _matching(home: Home, wanted: _Filter) -> Iterator[JobFolder]:
    jobs = filter(wanted.names, home.jobs())
    if not wanted.state:
        yield from jobs
    while batch := list(itertools.islice(jobs, _PAGE)):
        downloads.look_ahead(batch)
        yield from filter(wanted.has_state, batch)


def _page(home: Home, wanted: _Filter, offset: int) -> dict[str, Any]:
    found = list(itertools.islice(_matching(home, wanted), offset, offset + _PAGE + 1))
    downloads.look_ahead(shown := found[:_PAGE])
    rows = [summaries.summary(job) for job in shown]
    return {"rows": rows, "page": _PAGE, "more": len(found) > _PAGE}


def page(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return one page of the jobs that pass the request's filters."""
    wanted = _Filter(*map(given.text, ("q", "state", "target", "kind")))
    offset = given.number("offset") or 0
    return dashboard.shared.get(
        (wanted, offset), INTERVAL, lambda: _page(dashboard.home, wanted, offset)
    )
