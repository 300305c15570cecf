"""Reading results back, also in a process that has not imported the job's code."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from ...node.common import project_imports
from ...spec.errors import DdpwError, StoreError
from ...store import pickles, records
from ...store.changes import RESULTS, WITHHELD
from ...store.folder import Attempt, JobFolder, Launch
from ...store.outages import OutageError, patiently
from ...store.schema import End
from . import downloads, visibility

_scripts: dict[str, ModuleType] = {}


def read(job: JobFolder, path: Path, end: End) -> Any:
    """Load the result at `path`, which a rank stored before `end`.

    It is fetched or waited for if necessary. A StoreError is raised if it is gone.
    """
    if job.manifest.kind not in ("wrapper", "remote"):
        return None

    def missing() -> list[Path]:
        return [] if path.name in records.names_in(path.parent) else [path]

    names = records.names_in(path.parent)
    if path.name not in names:
        if is_withheld := path.name + WITHHELD in names:
            downloads.bring(job, RESULTS)
        if not job.manifest.stores_none and not is_withheld:
            if not job.manifest.away and visibility.lag(job, end):
                visibility.uncover(job, path.parent)
            if missing():
                return None
        elif visibility.await_files(job, end, RESULTS, missing):
            raise gone(job, "result", path)
    return _load(job, lambda: open(path, "rb"))


def gone(job: JobFolder, what: str, path: Path) -> StoreError:
    """Return the error for a file that a job has written, but that is no longer there."""
    also = f", here and on {job.where}" if job.manifest.away else ""
    again = "" if job.manifest.sweep else f" `ddpw retry {job.id}` runs the job again."
    return StoreError(
        f"Job {job.id} stored a {what} as {path}, but that file is missing{also}. It was deleted, "
        f"perhaps by a purge of the file system.{again}"
    )


def from_bytes(job: JobFolder, data: bytes) -> Any:
    return _load(job, lambda: io.BytesIO(data))


def _load(job: JobFolder, opener: Callable[[], BinaryIO]) -> Any:
    def unpickle() -> Any:
        try:
            with opener() as file:
                return pickles.Unpickler(file).load()
        except (ImportError, AttributeError):
            # The result holds an instance of one of the project's classes.
            with _project_code(job) as script, opener() as file:
                return pickles.Unpickler(file, script).load()

    try:
        return patiently(unpickle, job.path)
    except OutageError:
        raise
    except Exception as error:
        raise DdpwError(
            f"The result of job {job.id} cannot be loaded by {sys.executable}: "
            f"{type(error).__name__}: {error}. It stays in {job.path}."
        ) from error


@contextmanager
def _project_code(job: JobFolder) -> Iterator[ModuleType | None]:
    """Make the job's code importable within the block, and yield its script's module, if any."""
    code = job.manifest.code
    path, argv = list(sys.path), sys.argv
    mains = {name: sys.modules.get(name) for name in pickles.MAIN_NAMES}
    sys.path[:0] = [project_imports.frozen(job, entry) for entry in code.sys_path]
    sys.argv, project_imports.importing_script = list(job.manifest.argv), True
    try:
        script = code.main_file and project_imports.frozen(job, code.main_file)
        if script and script not in _scripts:
            _scripts[script] = project_imports.import_script(
                script, pickles.REIMPORTED_MAIN, code.main_module
            )
        yield _scripts.get(script or "")
    finally:
        sys.path[:], sys.argv, project_imports.importing_script = path, argv, False
        sys.modules.update({name: module for name, module in mains.items() if module})


def attempt_of(job: JobFolder, number: int | None = None) -> Attempt:
    """Return attempt `number`: by default the latest, or the one a pending job will start with."""
    if number is None:
        launch = job.current()
        return launch.last_attempt() or launch.attempt(launch.submission.first_attempt)
    attempts = {attempt.number: attempt for attempt in job.attempts()}
    if number not in attempts:
        raise DdpwError(
            f"Job {job.id} has no attempt {number}. It has made {len(attempts)}, counted from 0."
        )
    return attempts[number]


def results_of(job: JobFolder, ranks: Iterable[int], end: End) -> list[Any]:
    """Return the values of these ranks, from the launch that completed with `end`.

    That is not the latest launch if another caller has retried the job since.
    """
    launches = (one for one in map(Launch.listed, reversed(job.launches())) if one.end() == end)
    launch = next(launches, None) or job.current()
    attempt = launch.last_attempt() or launch.attempt(launch.submission.first_attempt)
    return [read(job, attempt.result(rank), end) for rank in ranks]


def check_rank(job: JobFolder, rank: int | None, attempt: int | None = None) -> int:
    """Refuse a rank that the job does not have, and return the world size.

    With `attempt`, the size is the one of that attempt, because a retry may have changed it.
    """
    if attempt is not None and job.manifest.revision:
        owners = (one for one in job.launches() if one.attempt(attempt) in one.attempts())
        job = job.under(next(owners, job.current()).manifest)
    size = job.platform.world_size
    if rank is not None and rank not in range(size):
        raise DdpwError(f"Job {job.id} has no rank {rank!r}: its ranks go from 0 to {size - 1}.")
    return size
