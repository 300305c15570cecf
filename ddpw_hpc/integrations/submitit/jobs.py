"""submitit's Job: a view of one of our jobs, or of one trial of a sweep."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from submitit.core.core import AsyncJobProxy
from submitit.core.utils import DelayedSubmission, FailedJobError, JobPaths, UncompletedJobError

from ...control import job as handles
from ...control.monitor import results, status, trial_cancel
from ...control.monitor.patience import sitting_out
from ...control.monitor.wait import wait
from ...control.sweep import Sweep
from ...control.trial import Trial, end_of
from ...node import payload
from ...node.rank import checkpoint_method
from ...spec.errors import DdpwError, RemoteError
from ...spec.states import State
from ...store import pickles
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.schema import End
from . import task

R = TypeVar("R")
_RAISED_IN_TASK = ("exception", "peer", "result", "timeout")


class _Paths(JobPaths):
    """A task's folder and logs. The other files that submitit would keep there do not exist."""

    def _refuse(self) -> NoReturn:
        raise AttributeError(
            "paths.submission_file, paths.submitted_pickle and paths.result_pickle are not "
            "supported by ddpw_hpc, which keeps only the logs in the executor's folder. "
            "Use job.submission() and job.results()."
        )

    submission_file = submitted_pickle = result_pickle = property(_refuse)


class Job(Generic[R]):
    """A job, or one of its tasks. Give the executor's folder and an id to open an earlier one."""

    _cancels_at_deletion = False

    def __init__(self, folder: Path | str, job_id: str, tasks: Sequence[int] | None = None) -> None:
        key, _, index = str(job_id).partition("_")
        stored = Home.default().find(key)
        plan = stored.manifest.sweep
        if (plan or index) and not (plan and index.isdecimal() and int(index) < plan.count):
            there = f"{key}_0 to {key}_{plan.count - 1}" if plan else f"only {key}"
            raise DdpwError(f"There is no job {job_id}. There is {there}.")
        self._attach(folder, stored, int(index) if index else None, str(job_id), tasks)

    def _attach(
        self,
        folder: Path | str,
        stored: JobFolder,
        index: int | None,
        job_id: str,
        tasks: Sequence[int] | None = None,
    ) -> None:
        vars(self).pop("_before_use", None)
        self._folder = Path(folder).expanduser().absolute()
        self._stored, self._index, self._id = stored, index, job_id
        self._tasks = tuple(tasks or range(stored.platform.world_size))

    def __getattr__(self, name: str) -> Any:
        if (before_use := vars(self).get("_before_use")) and not name.startswith("__"):
            before_use()  # This job belongs to a batch that has not been submitted.
            return getattr(self, name)
        raise AttributeError(f"Job.{name} is not supported by ddpw_hpc.")

    @property
    def job_id(self) -> str:
        return self._id

    @property
    def num_tasks(self) -> int:
        return len(self._tasks)

    @property
    def task_id(self) -> int | None:
        return self._tasks[0] if self.num_tasks == 1 else None

    @property
    def paths(self) -> JobPaths:
        return _Paths(self._folder, self._id, self.task_id)

    def task(self, task_id: int) -> Job[R]:
        """Return the view of one task."""
        if task_id not in range(self.num_tasks):
            raise ValueError(f"task_id must be from 0 to {self.num_tasks - 1}, not {task_id}.")
        if self.num_tasks == 1:
            return self
        one = object.__new__(type(self))
        one._attach(self._folder, self._stored, self._index, self._id, [self._tasks[task_id]])
        return one

    def _trial(self, index: int) -> Trial:
        with sitting_out(self._stored):
            return Sweep(self._stored)[index]

    def _state(self, *, fresh: bool = False) -> State:
        if fresh or self._index is None:
            with sitting_out(self._stored):
                state = status.status(self._stored, fresh=fresh).state
        if self._index is None:
            return state
        return self._trial(self._index).state

    @property
    def state(self) -> str:
        """The state in Slurm's words, such as `RUNNING`."""
        return self._state().name

    def get_info(self, mode: str = "force") -> dict[str, str]:
        """Return the job's id, state and nodes, under sacct's names."""
        state = self._state(fresh=mode == "force")
        attempt = checkpoint_method.allocation(self._stored, self._index)
        begin = attempt.begin() if attempt else None
        nodes = ",".join(begin.hosts) if begin else "None assigned"
        return {"JobID": self._id, "State": state.name, "NodeList": nodes}

    def done(self, force_check: bool = False) -> bool:
        """Whether the job has ended. One that is being requeued has not."""
        return self._state(fresh=force_check).is_final

    def wait(self) -> None:
        """Wait for the job to end, well or badly."""
        if self._index is None:
            wait(self._stored)
        start = time.monotonic()
        while not self.done():
            time.sleep(min(max((time.monotonic() - start) / 8, 0.05), 1))

    def cancel(self, check: bool = True) -> None:
        """Cancel the job. The other jobs of its array go on."""
        try:
            if self._index is None:
                status.cancel(self._stored)
            else:
                trial_cancel.cancel(self._stored, self._index)
        except DdpwError:
            if check:
                raise

    def cancel_at_deletion(self, value: bool = True) -> Job[R]:
        """Choose whether deleting this object cancels the job, and return the object."""
        self._cancels_at_deletion = value
        return self

    def __del__(self) -> None:
        if self._cancels_at_deletion and "_before_use" not in vars(self):
            self.cancel(check=False)

    def __getstate__(self) -> dict[str, Any]:
        return {"_id": self._id} | vars(self) | {"_cancels_at_deletion": False}

    def _failure(self) -> tuple[RemoteError | None, End | None]:
        if self._index is not None:
            trial = self._trial(self._index)
            return trial.error, end_of(trial)
        end = wait(self._stored)
        is_well = end.state is State.COMPLETED
        return None if is_well else handles.error_for(handles.Job(self._stored), end), end

    def exception(self) -> UncompletedJobError | None:
        """Wait for the job, and return the error that `results` would raise, if any."""
        self.wait()
        if self._state() is State.CANCELLED:
            return UncompletedJobError(f"Job {self._id} was cancelled.")
        cause, end = self._failure()
        if cause is None:
            return None
        in_task = end and end.failure and end.failure.kind in _RAISED_IN_TASK
        text = f"Job {self._id} has no result. {cause}"
        if cause.traceback.strip() not in text:
            text += f"\n{cause.traceback}"
        error = (FailedJobError if in_task else UncompletedJobError)(text)
        error.__cause__ = cause.__cause__
        return error

    def results(self) -> list[R]:
        """Wait for the job, and return the value of each of its tasks."""
        if error := self.exception():
            raise error
        if self._index is not None:
            trial = self._trial(self._index)
            return [trial.result(rank) for rank in self._tasks]
        with sitting_out(self._stored):
            return results.results_of(self._stored, self._tasks, wait(self._stored))

    def result(self) -> R:
        """Wait for a job of one task, and return its value."""
        values = self.results()
        if len(values) > 1:
            raise AssertionError(f"Job {self._id} has {len(values)} tasks, so use results().")
        return values[0]

    def _log(self, rank: int, stream: str) -> str | None:
        paths = JobPaths(self._folder, self._id, rank)
        with suppress(FileNotFoundError):
            return str(getattr(paths, stream).read_text(errors="replace"))
        if paths.stdout.exists():
            return None  # Standard error goes to standard output.
        whole = handles.Job(self._stored) if self._index is None else self._trial(self._index)
        return whole.logs(rank) or None

    def _logs(self, stream: str) -> str | None:
        logs = [log for rank in self._tasks if (log := self._log(rank, stream)) is not None]
        return "\n".join(logs) if logs else None

    def stdout(self) -> str | None:
        """Return what the tasks have printed in all attempts, or None before they start."""
        return self._logs("stdout")

    def stderr(self) -> str | None:
        """Return what the tasks have written to standard error, or None before they start."""
        return self._logs("stderr")

    def submission(self) -> DelayedSubmission:
        """Return the call that was submitted, or the one that the latest checkpoint holds."""
        if saved := checkpoint_method.saved_call(self._stored, self._index):
            return DelayedSubmission(saved.function, *saved.args, **saved.kwargs)
        with open(self._stored.payload, "rb") as file:
            call = pickles.Unpickler(file).load()
        args, kwargs = call.args, call.kwargs
        if self._index is not None:
            args, kwargs = payload.trial_arguments(self._stored, self._index)
        function = kwargs.pop(task.OTHER_FUNCTION, call.function.func)
        return DelayedSubmission(function, *args, **kwargs)

    def awaitable(self) -> AsyncJobProxy[R]:
        """Return the methods that wait for this job under asyncio."""
        return AsyncJobProxy(self)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        if "_before_use" in vars(self):
            return f"{type(self).__name__}<not submitted>"
        facts = f'job_id={self.job_id}, task_id={self.task_id}, state="{self.state}"'
        return f"{type(self).__name__}<{facts}>"


class SlurmJob(Job[R]):
    """A job on Slurm."""


class LocalJob(Job[R]):
    """A job on this machine. Its states are `RUNNING`, `FINISHED` and `INTERRUPTED`."""

    @property
    def state(self) -> str:
        state = self._state()
        if state is State.CANCELLED:
            return "INTERRUPTED"
        return "FINISHED" if state.is_final else "RUNNING"

    def get_info(self, mode: str = "force") -> dict[str, str]:
        return {"jobState": self.state}
