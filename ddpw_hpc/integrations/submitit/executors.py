"""submitit's executors: they collect parameters, and turn calls into our jobs and sweeps."""

from __future__ import annotations

import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import DelayedSubmission, FailedSubmissionError, JobPaths

from ...control.bundle.sweep_spec import SweepSpec, bounded
from ...control.submit import submission
from ...node.rank.checkpoint_method import method_of
from ...spec import checks
from ...spec.errors import DdpwError, PlatformError, did_you_mean
from ...spec.jobspec import JobSpec
from ...spec.platform import Platform
from ...spec.retry import DEFAULT_ATTEMPTS, DEFAULT_REASONS, Retry
from .. import submitit_environment
from ..slurm_parameters import GENERAL, SLURM_KEYS, as_slurm_keys, translate
from . import dependencies, task
from .jobs import Job, LocalJob, R, SlurmJob

_JOBS: dict[str, type[Job[Any]]] = {"slurm": SlurmJob, "local": LocalJob}
_DEFAULTS = {"slurm": {"time": 5, "signal_delay_s": 90}, "local": {"time": 2, "signal_delay_s": 30}}
_USED_HERE = (
    *("job_name", "time", "nodes", "gpus_per_node", "ntasks_per_node"),
    *("signal_delay_s", "setup", "stderr_to_stdout"),
)
"""The keys that count on this machine, where submitit ignores the others."""
_OWN = "ddpw_"
_Pending = list[tuple[Job[Any], DelayedSubmission]]


class Executor:
    """The base of the executors. `folder` gets each task's standard output and standard error."""

    cluster: str

    def __init__(
        self,
        folder: Path | str,
        max_num_timeout: int = 3,
        max_pickle_size_gb: float = 1.0,
        python: str | None = None,
    ) -> None:
        if not hasattr(self, "cluster"):
            raise TypeError(
                f"{type(self).__name__} is not supported by ddpw_hpc, which takes no executor "
                "plugins. Use AutoExecutor, SlurmExecutor, LocalExecutor or DebugExecutor."
            )
        if self.cluster == "slurm" and not shutil.which("srun"):
            raise RuntimeError("There is no srun on PATH, so this is not a Slurm cluster.")
        self.folder = Path(folder).expanduser().absolute()
        self.max_num_timeout = checks.whole(0)("max_num_timeout", max_num_timeout)
        self.python = python
        self.parameters: dict[str, Any] = {}
        """The parameters so far, under Slurm's keys."""
        self._own: dict[str, Any] = {}
        self._batch: _Pending | None = None

    @classmethod
    def name(cls) -> str:
        return cls.__name__.removesuffix("Executor").lower()

    def update_parameters(self, **parameters: Any) -> None:
        """Set parameters for the jobs that follow. Calls add up.

        `ddpw_pack` says whether an array's jobs share allocations, and `ddpw_` also goes before
        any field of Platform.
        """
        if self._batch is not None:
            raise RuntimeError("Parameters cannot change inside `with executor.batch():`.")
        own = {k.removeprefix(_OWN): v for k, v in parameters.items() if k.startswith(_OWN)}
        theirs = {k: v for k, v in parameters.items() if not k.startswith(_OWN)}
        if "target" in own:
            raise PlatformError("ddpw_target is not supported. The executor chooses the target.")
        merged, own = self.parameters | self._understood(theirs), self._own | own
        self._plan(merged, own)
        self.parameters, self._own = {k: v for k, v in merged.items() if v is not None}, own

    def _understood(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that count for this executor, under Slurm's keys."""
        if self.cluster == "slurm":
            return {GENERAL.get(key, key): None for key in given} | as_slurm_keys(given)
        if given.get("visible_gpus"):
            raise PlatformError(
                "visible_gpus is not supported. Set CUDA_VISIBLE_DEVICES for the calling program."
            )
        if self.cluster == "local" and (given.get("nodes") or 1) != 1:
            raise PlatformError(f"A local job has one node, not nodes={given['nodes']}.")
        return {GENERAL.get(k, k): v for k, v in given.items() if GENERAL.get(k, k) in _USED_HERE}

    def _plan(self, parameters: dict[str, Any], own: dict[str, Any]) -> tuple[Platform, int | None]:
        """Return the Platform for these parameters, and how many jobs of an array run at once."""
        on_slurm = self.cluster == "slurm"
        given = _DEFAULTS[self.cluster] | {k: v for k, v in parameters.items() if v is not None}
        fields, at_once = translate(given | {"python": self.python}, time_the_task=not on_slurm)
        if "setup" in fields:  # Under submitit, an environment that they activate changes nothing.
            fields.setdefault("interpreter", sys.executable)
        if self.max_num_timeout > DEFAULT_ATTEMPTS // 2:
            fields["retry"] = Retry(self.max_num_timeout + DEFAULT_ATTEMPTS, DEFAULT_REASONS)
        if waits_for := fields.get("slurm_additional_parameters", {}).get("dependency"):
            left, fields["after"] = dependencies.split(str(waits_for))
            fields["slurm_additional_parameters"]["dependency"] = left or None
        fields["preload"] = ["submitit"]
        fields |= {name: value for name, value in own.items() if name != "pack"}
        # On this machine, the free GPUs decide how many jobs with GPUs run at once.
        is_bound = not on_slurm and fields.get("n_gpus_per_node")
        return Platform(**fields, target=self.cluster), None if is_bound else at_once

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Job[R]:
        """Submit one call, and return at once."""
        job: Job[R] = object.__new__(_JOBS[self.cluster])
        pending = job, DelayedSubmission(fn, *args, **kwargs)
        if self._batch is None:
            self._start([pending])
        else:
            vars(job)["_before_use"] = self._before_use
            self._batch.append(pending)
        return job

    def map_array(self, fn: Callable[..., R], *iterables: Iterable[Any]) -> list[Job[R]]:
        """Submit the calls that `map` would make as one array, and return a job for each."""
        rows = bounded(zip(*iterables, strict=False))
        return self._array([DelayedSubmission(fn, *row) for row in rows])

    def submit_array(self, fns: Iterable[Callable[[], R]]) -> list[Job[R]]:
        """Submit functions without arguments as one array, and return a job for each."""
        return self._array([DelayedSubmission(fn) for fn in bounded(fns)])

    def _array(self, calls: list[DelayedSubmission]) -> list[Job[Any]]:
        if not calls:
            warnings.warn("The array is empty, so nothing is submitted.", stacklevel=3)
        pending = [(object.__new__(_JOBS[self.cluster]), call) for call in calls]
        self._start(pending)
        return [job for job, _ in pending]

    @contextmanager
    def batch(self, allow_implicit_submissions: bool = False) -> Iterator[None]:
        """Collect the block's calls of `submit`, and submit them as one array when it ends.

        Its jobs cannot be used before that, unless `allow_implicit_submissions` is set. Using one
        then submits those that have been collected. After an exception, none is submitted.
        """
        if self._batch is not None:
            raise RuntimeError("`with executor.batch():` cannot be nested.")
        self._batch, self._is_implicit = [], allow_implicit_submissions
        try:
            yield
            if not self._batch and not self._is_implicit:
                warnings.warn("Nothing was submitted in the batch.", RuntimeWarning, stacklevel=3)
            self._flush()
        finally:
            for job, _ in self._batch:
                vars(job)["_before_use"] = _never_submitted
            self._batch = None

    def _flush(self) -> None:
        self._start(self._batch or [])
        self._batch = []

    def _before_use(self) -> None:
        if not self._is_implicit:
            raise AttributeError("A job cannot be used until `with executor.batch():` has ended.")
        self._flush()

    def _start(self, pending: _Pending) -> None:
        """Submit the calls as a job or as a sweep, and attach each Job to its part."""
        if not pending:
            return
        is_array = len(pending) > 1
        _ = JobPaths(self.folder, "0_0" if is_array else "0").folder  # It refuses a misplaced %a.
        try:
            stored = submission.submit(*self._specs([call for _, call in pending]))
        except DdpwError as error:
            raise FailedSubmissionError(str(error)) from error
        first = submitit_environment.job_id(stored, None)
        for index, (job, _) in enumerate(pending):
            job_id = f"{first}_{index}" if is_array else first
            job._attach(self.folder, stored, index if is_array else None, job_id)
        for job, _ in pending:
            job.paths.folder.mkdir(parents=True, exist_ok=True)

    def _specs(self, calls: list[DelayedSubmission]) -> tuple[JobSpec, SweepSpec | None]:
        platform, at_once = self._plan(self.parameters, self._own)
        first, given = calls[0], self.parameters
        for call in calls:
            if not callable(call.function):
                raise TypeError(f"The task must be a function, not {call.function!r:.200}.")
        # partial() would take a partial apart, and the rank needs the function as it was given.
        function = task.Task(print)
        settings = task.Settings(
            self.cluster,
            str(self.folder),
            self.max_num_timeout,
            bool(given.get("stderr_to_stdout")),
            int(str(given.get("gpus_per_task") or 0).rpartition(":")[2]),
        )
        function.__setstate__((first.function, (), {}, {"settings": settings}))  # type: ignore[attr-defined]
        if len(calls) == 1:
            return JobSpec(platform, "remote", function, first.args, first.kwargs), None
        trials = []
        for call in calls:
            other = {} if call.function is first.function else {task.OTHER_FUNCTION: call.function}
            trials.append((call.args, call.kwargs | other))
        # A checkpoint() method counts time limits, and Slurm sends mail about allocations.
        shares = not any(method_of(call.function) for call in calls) and "mail_type" not in given
        pack = self._own.get("pack")
        sweep = SweepSpec(trials, at_once, shares if pack is None else pack, made_by="submitit")
        return JobSpec(platform, "remote", function), sweep


def _never_submitted() -> None:
    raise AttributeError("This job was never submitted, because its batch raised an exception.")


class SlurmExecutor(Executor):
    """An executor that submits to Slurm. Its parameters are sbatch's, with no prefix."""

    cluster = "slurm"


class LocalExecutor(Executor):
    """An executor that runs jobs in the background on this machine."""

    cluster = "local"


class AutoExecutor(Executor):
    """An executor for Slurm if `srun` is on PATH, and otherwise for this machine.

    A parameter or an option with the prefix `slurm_` or `local_` counts only there.
    """

    def __new__(cls, folder: Path | str = "", cluster: str | None = None, **options: Any) -> Any:
        if cluster == "debug":  # Its calls run inside this process, so there is no job to start.
            return submitit.AutoExecutor(folder, cluster, **options)
        return super().__new__(cls)

    def __init__(self, folder: Path | str, cluster: str | None = None, **options: Any) -> None:
        self.cluster = cluster or self.which()
        if self.cluster not in _JOBS:
            raise ValueError(
                f"cluster={cluster!r} is not supported. There are slurm, local and debug."
            )
        known = ("max_num_timeout", "max_pickle_size_gb", "python")
        super().__init__(folder, **self._for_this_cluster(options, (), known))

    @staticmethod
    def which() -> str:
        """Return the cluster that is chosen when none is named."""
        return "slurm" if shutil.which("srun") else "local"

    def _for_this_cluster(
        self, given: dict[str, Any], general: Iterable[str], specific: Iterable[str]
    ) -> dict[str, Any]:
        """Return the general keys and, without their prefix, this cluster's, which win."""
        chosen = {key: value for key, value in given.items() if key in general}
        for spelt in (key for key in given if key not in general):
            cluster, _, key = spelt.partition("_")
            if spelt in specific:
                cluster, key = "slurm", spelt
                warnings.warn(f"{spelt} is taken as slurm_{spelt}.", stacklevel=4)
            if cluster not in (*_JOBS, "debug") or key not in (*general, *specific):
                hint = did_you_mean(spelt, [*general, *(f"slurm_{name}" for name in specific)])
                raise NameError(f"AutoExecutor has no parameter {spelt!r}.{hint}")
            if cluster == self.cluster:
                chosen[key] = given[spelt]
        return chosen

    def _understood(self, given: dict[str, Any]) -> dict[str, Any]:
        given = {key: value for key, value in given.items() if value is not None}
        return super()._understood(self._for_this_cluster(given, GENERAL, SLURM_KEYS))
