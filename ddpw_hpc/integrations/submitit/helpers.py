"""The classes and functions that programs reach as `submitit.helpers.X`."""

from __future__ import annotations

import fnmatch
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn

from .environment import JobEnvironment
from .errors import FailedJobError, error_of

if TYPE_CHECKING:
    from .jobs import Job, R

_FOR_TORCH = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_PORTS = range(20000, 32768)
"""The ports for a process group. They lie below those that Linux gives to outgoing connections."""


class DelayedSubmission:
    """A call to make later. It is made once, and then keeps its value."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not callable(function):
            raise TypeError(f"The task must be a function, not {function!r:.200}.")
        self.function, self.args, self.kwargs = function, args, kwargs
        self._values: list[Any] = []

    def result(self) -> Any:
        if not self._values:
            self._values.append(self.function(*self.args, **self.kwargs))
        return self._values[0]

    def done(self) -> bool:
        return bool(self._values)


class Checkpointable:
    """A callable that continues, with the attributes that it has then, after an interruption."""

    def checkpoint(self, /, *args: Any, **kwargs: Any) -> DelayedSubmission | None:
        """Return the call that the next attempt makes, or None if there is to be none."""
        return DelayedSubmission(self, *args, **kwargs)  # type: ignore[arg-type]


class FunctionSequence(Checkpointable):
    """Several calls in one job. After an interruption, those that had finished are not repeated."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.delayed_functions: list[DelayedSubmission] = []

    def add(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.delayed_functions.append(DelayedSubmission(func, *args, **kwargs))

    def __len__(self) -> int:
        return len(self.delayed_functions)

    def __iter__(self) -> Iterator[DelayedSubmission]:
        return iter(self.delayed_functions)

    def __call__(self) -> list[Any]:
        if self.verbose:
            print(f"{sum(call.done() for call in self)} of {len(self)} calls are done.", flush=True)
        return [call.result() for call in self]


class CommandFunction:
    """A program as a function. With `verbose`, its output is also printed as it comes."""

    def __init__(
        self,
        command: list[str],
        verbose: bool = True,
        cwd: Path | str | None = None,
        env: dict[str, str] | None = None,
    ) -> None:
        if not isinstance(command, list):
            raise TypeError(f"The command must be a list of words, not {command!r}.")
        self.command, self.verbose, self.cwd, self.env = command, verbose, cwd, env

    def __call__(self, /, *args: Any, **kwargs: Any) -> str:
        """Run it with further arguments and `--key=value` options, and return what it printed."""
        words = [*map(str, [*self.command, *args]), *(f"--{k}={v}" for k, v in kwargs.items())]
        if self.verbose:
            print(f"Running {shlex.join(words)}", flush=True)
        pipe, output, errors = subprocess.PIPE, list[str](), list[str]()
        with subprocess.Popen(
            words, stdout=pipe, stderr=pipe, cwd=self.cwd, env=self.env, errors="replace"
        ) as process:
            copy = (process.stderr, errors, sys.stderr)
            reader = threading.Thread(target=self._collect, args=copy, daemon=True)
            reader.start()
            try:
                self._collect(process.stdout or (), output, sys.stdout)
                reader.join()
            except BaseException:
                process.kill()
                raise
        if code := process.returncode:
            said = "".join(errors).strip()
            cause = subprocess.CalledProcessError(code, words, "".join(output), said)
            text = f"{shlex.join(words)} exited with code {code}.\n{said}"
            raise error_of(FailedJobError, text) from cause
        return "".join(output).strip()

    def _collect(self, lines: Iterable[str], kept: list[str], echo: IO[str]) -> None:
        for line in lines:
            kept.append(line)
            if self.verbose:
                print(line, end="", file=echo, flush=True)


def as_completed(
    jobs: Iterable[Job[R]], timeout: float | None = None, poll_frequency: float = 10
) -> Iterator[Job[R]]:
    """Yield each job as it ends. After `timeout` seconds, raise a TimeoutError.

    The pause between looks starts short, and grows to `poll_frequency` seconds.
    """
    waiting, start = list(jobs), time.monotonic()
    while True:
        looked_at, waiting = waiting, []
        for job in looked_at:
            if job.done():
                yield job
            else:
                waiting.append(job)
        if not waiting:
            return
        waited = time.monotonic() - start
        if timeout is not None and waited > timeout:
            raise TimeoutError(f"After {timeout} s, {len(waiting)} of the jobs have not ended.")
        time.sleep(min(max(waited / 8, 0.1), poll_frequency))


def _print_counts(start: float, count: int, by_state: dict[str, set[int]]) -> None:
    running, failed, done = (len(by_state[state]) for state in ("RUNNING", "FAILED", "DONE"))
    minutes = (time.time() - start) // 60
    print(f"{minutes:.0f} min: {running} running, {done} of {count} ended, {failed} failed.")


def monitor_jobs(
    jobs: Sequence[Job[Any]],
    poll_frequency: float = 30,
    test_mode: bool = False,
    custom_logging: Callable[[float, int, dict[str, set[int]]], object] = _print_counts,
) -> None:
    """Report on jobs until all have ended.

    `custom_logging` gets the time of the start, the number of jobs, and their indices by state.
    The state `DONE` has all that have ended.
    """
    start = time.time()
    while True:
        by_state = defaultdict[str, set[int]](set)
        for index, job in enumerate(jobs):
            for state in ["DONE"] * job.done() + [job.state]:
                by_state[state].add(index)
        if len(by_state["DONE"]) == len(jobs):
            break
        custom_logging(start, len(jobs), by_state)
        time.sleep(poll_frequency)
    failed = [index for index, job in enumerate(jobs) if job.exception()]
    print(f"All {len(jobs)} jobs have ended. The indices of those that failed are {failed}.")


@contextmanager
def _restoring(names: Iterable[str]) -> Iterator[None]:
    before = {name: os.environ.pop(name, None) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def environment_variables(**values: Any) -> Iterator[None]:
    """Set variables for the length of a block."""
    with _restoring(values):
        os.environ.update({name: str(value) for name, value in values.items()})
        yield


@contextmanager
def clean_env(extra_names: Sequence[str] = ()) -> Iterator[None]:
    """Hide the variables that describe the surrounding job, so that a block can submit others."""
    prefixes = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SUBMITIT_")
    of_job = (name for name in os.environ if name.startswith(prefixes))
    with _restoring({*of_job, *_FOR_TORCH, *extra_names}):
        yield


class TorchDistributedEnvironment:
    """The values from which torch.distributed forms a group of this job's tasks."""

    def __init__(self) -> None:
        job = JobEnvironment()
        port = _PORTS[zlib.crc32(job.job_id.encode()) % len(_PORTS)]
        self.master_addr = job.hostnames[0]
        self.master_port = int(os.environ.get("MASTER_PORT", port))
        self.rank, self.world_size = job.global_rank, job.num_tasks
        self.local_rank, self.local_world_size = job.local_rank, job.num_tasks // job.num_nodes

    def export(
        self, set_cuda_visible_devices: bool = True, overwrite: bool = False
    ) -> TorchDistributedEnvironment:
        """Set torch's variables. By default, also hide all of the job's GPUs but this task's."""
        values = {name: str(getattr(self, name.lower())) for name in _FOR_TORCH}
        if not overwrite and (taken := [name for name in values if name in os.environ]):
            raise RuntimeError(f"{taken[0]} is set already. To replace it, pass overwrite=True.")
        if set_cuda_visible_devices:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            gpus = [str(self.local_rank)] if visible is None else visible.split(",")
            values["CUDA_VISIBLE_DEVICES"] = gpus[self.local_rank % len(gpus)]
        os.environ.update(values)
        return self


class RsyncSnapshot:
    """A block that runs in a copy of the files that git tracks, and so do the jobs it submits."""

    def __init__(
        self,
        snapshot_dir: Path,
        root_dir: Path | None = None,
        with_submodules: bool = False,
        exclude: Sequence[str] = (),
        include: Sequence[str] = (),
    ) -> None:
        self.snapshot_dir = Path(snapshot_dir)
        self.root_dir = Path(root_dir or _git(Path(), "rev-parse", "--show-toplevel").rstrip("\n"))
        self.with_submodules, self.exclude, self.include = with_submodules, exclude, include

    @staticmethod
    def available(throw: bool = False) -> bool:
        """Return True, since the copy is made without rsync."""
        return True

    def _is_excluded(self, name: str) -> bool:
        """Whether a pattern matches some of the path's parts. A leading slash anchors it."""
        for pattern in self.exclude:
            start = "" if pattern.startswith("/") else "*"
            if fnmatch.fnmatchcase(f"/{name}/", f"{start}/{pattern.strip('/')}/*"):
                return True
        return False

    def __enter__(self) -> None:
        flags = ["--recurse-submodules"] * self.with_submodules
        for name in [*_git(self.root_dir, "ls-files", "-z", *flags).split("\0"), *self.include]:
            source, copy = self.root_dir / name, self.snapshot_dir / name
            if (source.is_file() or source.is_symlink()) and not self._is_excluded(name):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink() or copy.is_symlink():
                    copy.unlink(missing_ok=True)
                shutil.copy2(source, copy, follow_symlinks=False)
        self.snapshot_dir.mkdir(parents=True, exist_ok=True)
        self.original_dir = Path.cwd()
        os.chdir(self.snapshot_dir)

    def __exit__(self, *exception: object) -> None:
        os.chdir(self.original_dir)


def _git(folder: Path, *words: str) -> str:
    return os.fsdecode(subprocess.check_output(["git", *words], cwd=folder))


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"submitit.helpers.{name} is not supported by ddpw_hpc.")
