"""The trials that are added to a sweep after its submission.

Each addition is a numbered folder in a launch, and only one writer can get a number. Whoever finds
that all trials have ended takes the next number for a seal. So an addition either comes before the
seal, and the launch runs it, or it loses that race and goes into a launch of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import records
from .folder import Batch, JobFolder, Launch, numbered
from .schema import Growth

_RECORD = "growth.json"


@dataclass(frozen=True)
class Addition(Batch):
    """The folder of some added trials. It has their arguments, and their workers' script."""

    number: int
    record: Growth

    @property
    def trials(self) -> range:
        return range(self.record.first, self.record.stop)

    @property
    def workers(self) -> range:
        return range(self.record.first_worker, self.record.first_worker + self.record.workers)


def _read(launch: Launch, number: int) -> Addition | None:
    """Return an addition, or None while a mirror has only a part of it."""
    path = launch.path / f"growth-{number}"
    record = records.read(path / _RECORD, Growth)
    return Addition(path, number, record) if record else None


def additions(launch: Launch, *, fresh: bool = False) -> list[Addition]:
    """Return a launch's additions in order, with its seal if it has one."""
    numbers = numbered(launch.names(fresh=fresh), "growth")
    return [found for number in numbers if (found := _read(launch, number))]


def every_addition(job: JobFolder) -> list[Addition]:
    return [one for launch in job.launches() for one in additions(launch) if one.trials]


def last(launch: Launch, *, fresh: bool = False) -> Addition | None:
    numbers = reversed(numbered(launch.names(fresh=fresh), "growth"))
    return next(filter(None, (_read(launch, number) for number in numbers)), None)


def count(launch: Launch, latest: Addition | None) -> int:
    """Return the number of trials that a launch sees, whose last addition is `latest`."""
    job = launch.job
    earlier = (last(job.launch(number)) for number in reversed(range(launch.number)))
    if found := latest or next(filter(None, earlier), None):
        return found.record.stop
    return job.manifest.sweep.count if job.manifest.sweep else 0


def append(
    launch: Launch, latest: Addition | None, record: Growth, fill: Callable[[Path], object]
) -> Addition | None:
    """Add the folder that follows `latest`, or return None if another writer was first."""
    number = latest.number + 1 if latest else 0
    is_ours = launch.add_folder(name := f"growth-{number}", fill, _RECORD, record)
    return Addition(launch.path / name, number, record) if is_ours else None


def seal(launch: Launch) -> int:
    """Keep a launch from taking more trials, and return how many it has."""
    while not seal_at(launch, total := count(launch, last(launch, fresh=True))):
        pass
    return total


def seal_at(launch: Launch, total: int) -> bool:
    """Seal a launch, unless it has more than `total` trials by now. Return whether it is sealed."""
    latest = last(launch)
    if count(launch, latest) != total:
        return False
    is_sealed = bool(latest and not latest.trials)
    return is_sealed or bool(append(launch, latest, Growth(total, total), lambda _: None))


def workers_asked(launch: Launch) -> int:
    """Return how many workers a sweep's launch has asked its target for, over its whole life."""
    return launch.size() + sum(one.record.workers for one in additions(launch))


def workers_at_once(launch: Launch) -> int:
    """Return how many workers of a launch may be sharing their target. A single job has one."""
    plan = launch.job.manifest.sweep
    return min(workers_asked(launch), max(plan.parallelism, 1)) if plan else 1


def batch_of(launch: Launch, worker: int) -> Batch:
    """Return the launch or the addition with which a worker was submitted."""
    added = additions(launch, fresh=True) if worker else []
    return next((one for one in added if worker in one.workers), launch)


def slurm_ids(launch: Launch) -> list[str]:
    """Return the id of a launch's Slurm job, followed by those of the workers added to it."""
    added = additions(launch) if launch.job.manifest.sweep else []
    handles = (batch.handle() for batch in (launch, *(one for one in added if one.workers)))
    return [handle.slurm_id for handle in handles if handle and handle.slurm_id]
