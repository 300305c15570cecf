"""Job: a handle on a job's folder. Any process can open one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..spec.errors import DdpwError, RemoteError
from ..spec.states import State
from ..store import pickles
from ..store.changes import OUTPUTS
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.schema import End, Failure
from .monitor import downloads, logs, metrics, status
from .monitor.log_files import LogFiles
from .monitor.patience import sitting_out
from .monitor.results import attempt_of, check_rank, results_of
from .monitor.wait import follow, wait
from .reports import explanation


class Stored:
    """The base class of Job and Sweep: a handle on a job folder."""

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
        """Cancel the job, with no retry. Return False if it had already ended."""
        return status.cancel(self._folder)

    def explain(self) -> str:
        """Return, in plain words, why the job waits or how it ended, and what it used."""
        return explanation.explain(self._folder, status.status(self._folder, fresh=True))


class Job(Stored):
    """A handle on one job. Get one from `start` or `submit`, or with `Job.load`."""

    @staticmethod
    def load(key: str | int) -> Job:
        """Open a job by its id, a unique prefix of it, its name (the newest), or its Slurm id."""
        job = Home.default().find(str(key))
        if job.manifest.sweep:
            raise DdpwError(f"{job.id} is a sweep. Open it with Sweep.load.")
        return Job(job)

    @property
    def output_dir(self) -> Path:
        """The latest attempt's `context().output_dir`, fetched first if the job is behind SSH."""
        downloads.bring(self._folder, OUTPUTS)
        return attempt_of(self._folder).output

    def wait(self, timeout: float | None = None) -> State:
        """Wait for the job to end, and return its state, even if it failed.

        After `timeout` seconds, raise a TimeoutError.
        """
        return wait(self._folder, timeout).state

    def retry(self, *, refresh: bool = False, **changes: Any) -> Job:
        """Run a job that has ended again, from its checkpoints, and return it.

        `changes` are Platform fields, such as `mem_per_node=64`, and hold for later retries too.
        With `refresh`, the job runs today's code instead of its snapshot.
        """
        from .submit import relaunch  # Watching a job needs none of this.

        relaunch.relaunch(self._folder, changes, refresh=refresh)
        return self

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job, and return rank 0's value. Raise RemoteError unless it completes."""
        return self._values(timeout, of_all=False)[0]

    def results(self, timeout: float | None = None) -> list[Any]:
        """Wait as `result` does, and return every rank's value in rank order."""
        return self._values(timeout, of_all=True)

    def _values(self, timeout: float | None, *, of_all: bool) -> list[Any]:
        job = self._folder
        with sitting_out(job, timeout):
            end = wait(job, timeout)
            with sitting_out(job):
                raise_unless_completed(self, end)
                return results_of(job, range(job.platform.world_size if of_all else 1), end)

    def logs(self, rank: int | None = None, *, attempt: int | None = None) -> str:
        """Return one rank's output so far, or that of all ranks with a prefix on each line.

        The default `attempt` is the latest.
        """
        size, files = check_rank(self._folder, rank, attempt), LogFiles(self._folder, rank)
        return logs.text(files.of_attempt(attempt_of(self._folder, attempt)), size, rank)

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """Return the (step, value) pairs from `context().log` by name, across all attempts."""
        return metrics.of(self._folder, whole=True)

    def follow(self, rank: int | None = None) -> None:
        """Print the logs as they grow, until the job ends."""
        with sitting_out(self._folder):
            check_rank(self._folder, rank)
            files = LogFiles(self._folder, rank)
            follow(self._folder, files, self._folder.current().last_attempt())


def remote_error(message: str, end: End, **handles: Any) -> RemoteError:
    """Return a RemoteError for an end, with the task's own exception as its cause."""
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
