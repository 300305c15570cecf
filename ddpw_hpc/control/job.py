"""Job: a handle on a job's folder. Any process can open one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..spec.errors import DdpwError, RemoteError
from ..spec.states import State
from ..store import pickles
from ..store.changes import LOGS, OUTPUTS
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.schema import End, Failure
from .monitor import downloads, logs, metrics, status
from .monitor.results import attempt_of, check_rank, result_of
from .monitor.wait import follow, wait
from .reports import explanation


class Stored:
    """What a Job and a Sweep have in common."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _repr_html_(self) -> str:
        from .reports.overview import as_html  # Only a notebook needs it.

        return as_html(type(self).__name__, self._folder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and other._folder == self._folder

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def id(self) -> str:
        return self._folder.id

    @property
    def name(self) -> str:
        return self._folder.manifest.name

    @property
    def slurm_id(self) -> str | None:
        handle = self._folder.current().handle()
        return handle.slurm_id if handle else None

    @property
    def state(self) -> State:
        return status.status(self._folder).state

    def cancel(self) -> bool:
        """End the job for good. False if it had ended already."""
        return status.cancel(self._folder)

    def explain(self) -> str:
        """In plain words: why the job waits or how it ended, and what it used."""
        return explanation.explain(self._folder, status.status(self._folder, fresh=True))


class Job(Stored):
    """Get one from `start` or `submit`, or with `Job.load`."""

    @staticmethod
    def load(key: str | int) -> Job:
        """Open a job by its id, a unique prefix of it, its name (the newest), or its Slurm id."""
        job = Home.default().find(str(key))
        if job.manifest.sweep:
            raise DdpwError(f"{job.id} is a sweep. Open it with Sweep.load.")
        return Job(job)

    @property
    def output_dir(self) -> Path:
        """What the latest attempt wrote to `context().output_dir`. From SSH, it is fetched."""
        downloads.bring(self._folder, OUTPUTS)
        return attempt_of(self._folder).output

    def wait(self, timeout: float | None = None) -> State:
        """Wait for the job's end, good or bad. After `timeout` seconds, raise a TimeoutError."""
        return wait(self._folder, timeout).state

    def result(self, timeout: float | None = None) -> Any:
        """Rank 0's return value. Raises RemoteError unless the job completes."""
        raise_unless_completed(self, wait(self._folder, timeout))
        return result_of(self._folder, 0)

    def results(self, timeout: float | None = None) -> list[Any]:
        """Every rank's return value, in order."""
        raise_unless_completed(self, wait(self._folder, timeout))
        return [result_of(self._folder, rank) for rank in range(self._folder.platform.world_size)]

    def logs(self, rank: int | None = None, *, attempt: int | None = None) -> str:
        """One rank's output so far, or all ranks' with a prefix; of the last attempt by default."""
        size = check_rank(self._folder, rank)
        downloads.bring(self._folder, LOGS)
        return logs.text(attempt_of(self._folder, attempt), size, rank)

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """What `context().log` has recorded so far, across attempts: steps and values by name."""
        return metrics.of(self._folder, blocks=None)

    def follow(self, rank: int | None = None) -> None:
        """Print the logs as they grow, until the job ends."""
        check_rank(self._folder, rank)
        downloads.bring(self._folder, LOGS)
        follow(self._folder, rank, self._folder.current().last_attempt())


def remote_error(message: str, end: End, **handles: Any) -> RemoteError:
    failure = end.failure or Failure("start", "")
    error = RemoteError(
        message, rank=failure.rank, host=failure.host, traceback=failure.traceback, **handles
    )
    error.__cause__ = pickles.decode_exception(failure.exception)
    return error


def error_for(job: Job, end: End) -> RemoteError:
    return remote_error(
        f"Job {job.id} ({job.name}) {explanation.ending(job._folder, end)}", end, job=job
    )


def raise_unless_completed(job: Job, end: End) -> None:
    if end.state is not State.COMPLETED:
        raise error_for(job, end)
