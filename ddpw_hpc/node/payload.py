"""A function and its arguments, as they travel to a node."""

from __future__ import annotations

import functools
import io
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from ..spec.errors import DdpwError
from ..spec.messages import warn
from ..store import pickles, trials
from ..store.folder import JobFolder
from ..store.outages import patiently
from ..store.pickles import undecorated as undecorated  # Stored payloads name it here.
from .common import caller_settings, config_state, project_imports, script_module
from .common.fingerprints import fingerprint


@dataclass
class Payload:
    """The task's function, the arguments to call it with, and a callback for rank 0 afterwards."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    upon_finish: Callable[[], object] | None = None


@dataclass
class Scope:
    """The globals and source lines that the function needs. It follows the Payload in its file."""

    sent: dict[tuple[str, str], Any] = field(default_factory=dict)
    """The globals that importing their module again would not bring back, by module and name."""
    expected: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)
    """The globals of plain data that the import should bring back, by module and name.

    Each has its fingerprint, and a hint at the caller's value for the warning if they differ.
    """
    sources: dict[str, list[str]] = field(default_factory=dict)
    """The source lines of code that is pickled by value, by file name, for tracebacks."""
    settings: caller_settings.Settings | None = None
    configs: config_state.ConfigState | None = None


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Put a function that came by value under `functools.lru_cache` again."""
    return functools.lru_cache(**parameters)(function)


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def trial_arguments(job: JobFolder, trial: int) -> Any:
    """Return a trial's positional arguments and its keywords."""
    return pickles.Unpickler(io.BytesIO(trials.read_arguments(job, trial))).load()


def read(job: JobFolder, trial: int | None) -> tuple[Payload, Scope]:
    """Import the user's code, and unpickle the call and its scope."""
    code = job.manifest.code
    if code.python not in (None, python_version()):
        raise DdpwError(
            f"The task was sent as bytecode for Python {code.python}, and {sys.executable} is "
            f"{python_version()}. Use the same version, or make the task a top-level function in "
            "a file with an `if __name__ == '__main__':` guard."
        )
    project_imports.importing_script = True
    try:
        if code.main_file:
            script = project_imports.frozen(job, code.main_file)
            script_module.import_again(script, code.main_module)
        for name, path in code.module_files.items():
            project_imports.import_file(name, project_imports.frozen(job, path))
        with patiently(lambda: open(job.payload, "rb"), job.payload) as file:
            reader = pickles.Unpickler(file)
            payload: Payload = reader.load()
            scope: Scope = reader.load()
        if trial is not None:
            args, kwargs = trial_arguments(job, trial)
            payload.args, payload.kwargs = (*payload.args, *args), payload.kwargs | kwargs
    finally:
        project_imports.importing_script = False
    return payload, scope


def load(job: JobFolder, trial: int | None, *, warnings: bool) -> Payload:
    """Rebuild the call, and give this process the globals and settings that the caller had."""
    payload, scope = read(job, trial)
    for filename, lines in scope.sources.items():
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    for (module, name), value in scope.sent.items():
        setattr(import_module(module), name, value)
    if job.manifest.code.python:
        script_module.adopt_copies(has_script=bool(job.manifest.code.main_file))
    if scope.settings:
        caller_settings.apply(scope.settings)
    if scope.configs:
        config_state.restore(scope.configs, warnings=warnings)
    for (module, name), expected in scope.expected.items() if warnings else ():
        _compare(module, name, *expected)
    return payload


def _compare(module: str, name: str, digest: str, shown: str) -> None:
    """Warn if a global has another value here than it had in the caller."""
    found = pickles.find_attribute(import_module(module), name)
    if fingerprint(found) != digest:
        label = name if module in pickles.MAIN_NAMES else f"{module}.{name}"
        warn(
            f"the global {label} is {found!r:.200} here but had {shown} in the caller, because "
            "its module was imported again. If the task needs the caller's value, pass it as an "
            "argument."
        )
