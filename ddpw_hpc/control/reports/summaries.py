"""Jobs as plain data, for tables and JSON."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

from ...machine import redaction
from ...spec.errors import StoreError
from ...spec.states import State
from ...store.folder import JobFolder
from ...store.trials import Trials
from ...targets.protocol import Report
from ..monitor import metrics, sweep_progress, wandb_link
from ..monitor.results import attempt_of
from ..monitor.status import status
from . import allocation_state, explanation, file_remarks, pauses, provenance


@dataclass(frozen=True)
class Summary:
    """One job as a row of a table."""

    id: str
    name: str
    state: State
    target: str | None = None
    slurm_id: str | None = None
    world_size: int | None = None
    submitted: float | None = None
    seconds: float | None = None
    """How long its latest attempt has run; for a sweep, since its first worker began."""
    attempt: int | None = None
    exit_code: int | None = None
    message: str = ""
    trials: sweep_progress.Counts | None = None
    """The counts of a sweep's trials, or None for a single job."""
    is_allocation: bool = False


def summary(job: JobFolder, *, fresh: bool = False) -> Summary:
    """Return a job's Summary. A damaged job gets one that says so, so that a listing can go on."""
    try:
        return _summary(job, status(job, fresh=fresh))
    except StoreError as error:
        return Summary(job.id, "(unreadable)", State.UNKNOWN, message=str(error))


def _summary(job: JobFolder, report: Report) -> Summary:
    launch, end = job.current(), report.end
    handle, attempt = launch.handle(), launch.last_attempt()
    firsts = (
        [attempt] if attempt else [first for w in launch.workers() for first in w.attempts()[:1]]
    )
    begins = [begin.time for first in firsts if (begin := first.begin())]
    trials = Trials(job, launch.number)
    until = (attempt.end() if attempt else None) or end
    said = " ".join(
        filter(None, [report.detail, allocation_state.line(job, end), *pauses.lines(job, end)])
    )
    if end and job.kind.rented:
        from . import costs

        said = " ".join(filter(None, [said, *costs.losses(job)]))
    return Summary(
        id=job.id,
        name=job.manifest.name,
        state=report.state,
        target=job.where,
        slurm_id=handle.slurm_id if handle else None,
        world_size=job.platform.world_size,
        submitted=job.manifest.created,
        seconds=(until.time if until else time.time()) - min(begins) if begins else None,
        attempt=attempt.number if attempt else None,
        exit_code=end.exit_code if end else None,
        message=end.failure.message if end and end.failure else said,
        trials=sweep_progress.count(trials, ended=bool(end)) if job.manifest.sweep else None,
        is_allocation=bool(job.manifest.terms),
    )


def details(job: JobFolder, *, fresh: bool = True) -> dict[str, Any]:
    """Return a job's summary together with its failure, usage, metrics and folders."""
    report, attempt = status(job, fresh=fresh), attempt_of(job)
    failure = report.end.failure if report.end else None
    return dataclasses.asdict(_summary(job, report)) | {
        "reason": report.end.reason if report.end else None,
        "rank": failure.rank if failure else None,
        "host": failure.host if failure else None,
        "traceback": failure.traceback if failure else "",
        "explanation": explanation.explain(job, report),
        "platform": redaction.in_value(job.manifest.platform),
        "nodes": explanation.nodes(job),
        "ran": provenance.of(job),
        "launches": provenance.launches(job),
        "usage": [dataclasses.asdict(usage) for usage in attempt.usage().values()],
        "held_gpu_seconds": explanation.held_seconds(job),
        "metrics": metrics.latest(metrics.of(job)),
        "tracking": wandb_link.describe(job),
        "changed_files": file_remarks.changed_files(job),
        "folder": str(job.path),
        "output_dir": str(attempt.output),
    }
