"""Reading results back, also in a process that has not imported the job's code."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from ...node.common import project_imports
from ...spec.errors import DdpwError
from ...store import pickles, records
from ...store.changes import RESULTS, WITHHELD
from ...store.folder import Attempt, JobFolder
from . import downloads

_scripts: dict[str, ModuleType] = {}


def read(job: JobFolder, path: Path) -> Any:
    """Load the result at `path`, fetching it first if needed. Return None if there is no file."""
    names = records.names_in(path.parent)
    if path.name not in names and path.name + WITHHELD in names:
        downloads.bring(job, RESULTS)
    elif path.name not in names:
        return None
    return _load(job, lambda: open(path, "rb"))


def from_bytes(job: JobFolder, data: bytes) -> Any:
    return _load(job, lambda: io.BytesIO(data))


def _load(job: JobFolder, opener: Callable[[], BinaryIO]) -> Any:
    try:
        try:
            with opener() as file:
                return pickles.Unpickler(file).load()
        except (ImportError, AttributeError):
            # The result holds an instance of one of the project's classes.
            with _project_code(job) as script, opener() as file:
                return pickles.Unpickler(file, script).load()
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


def result_of(job: JobFolder, rank: int) -> Any:
    return read(job, attempt_of(job).result(rank))


def check_rank(job: JobFolder, rank: int | None) -> int:
    """Refuse a rank that the job does not have, and return the world size."""
    size = job.platform.world_size
    if rank is not None and rank not in range(size):
        raise DdpwError(f"Job {job.id} has no rank {rank!r}: its ranks go from 0 to {size - 1}.")
    return size
