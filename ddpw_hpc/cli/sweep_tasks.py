"""The task that `ddpw sweep` runs, and the parameters that its trials can give it."""

import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..api.remote import RemoteFunction
from ..api.task import Task
from ..control.bundle import stored_task
from ..control.bundle.sweep_spec import label
from ..control.config.platform_text import overlaid
from ..control.submit import extension
from ..node.common import project_imports
from ..node.rank.placeholders import is_certain, placeholders
from ..spec.errors import DdpwError, did_you_mean
from ..spec.jobspec import INJECTED, JobSpec
from ..spec.platform import Platform, given_fields
from ..store.folder import JobFolder
from ..store.trials import read_parameters
from . import cells
from .run import spec_of
from .trial_files import Parameters

FUNCTION = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")


def named(platform: Platform, words: list[str] | None, module: bool) -> tuple[JobSpec, Parameters]:
    """Return the JobSpec that the words describe, and the parameters that trials can give it."""
    if not words or module or not (reference := FUNCTION.fullmatch(words[0])):
        spec = spec_of(platform, words, module)
        names = placeholders(spec.command)
        return spec, _as_text(names, frozenset(filter(is_certain, names)))
    if len(words) > 1:
        raise DdpwError(
            f"{words[0]} gets its arguments from --grid or --from, so {words[1]!r} is one too many."
        )
    return _function_spec(_load(*reference.groups()), platform)


def _as_text(names: list[str], required: frozenset[str]) -> Parameters:
    return Parameters(dict.fromkeys(names, cells.AS_TEXT), required)


def stored(job: JobFolder) -> tuple[Parameters, dict[str, Any]]:
    """Return the parameters of an existing sweep's task, and the labels of their defaults."""
    signature = extension.plan_of(job).signature
    if not extension.is_function(job):
        return _as_text(placeholders(job.manifest.argv), extension.needed_placeholders(job)), {}
    required = frozenset(signature.required if signature else ())
    if not (function := stored_task.function_of(job)):
        names = [
            *(signature.positional if signature else ()),
            *next(iter(read_parameters(job)), {}),
        ]
        return Parameters(dict.fromkeys(names, cells.UNTYPED), required), {}
    every = inspect.signature(function).parameters.values()
    defaults = {p.name: label(p.default) for p in every if p.default is not p.empty}
    parameters = _function_spec(function, Platform())[1]
    return dataclasses.replace(parameters, required=required), defaults | (
        signature.common if signature else {}
    )


def _load(where: str, name: str) -> Callable[..., Any]:
    is_file = where.endswith(".py")
    if is_file and not os.path.isfile(where):
        raise DdpwError(f"There is no file {where}.")
    module = Path(where).stem.replace(".", "_") if is_file else where
    if is_file and module in sys.modules:
        raise DdpwError(f"{where} has the name of a module that is already loaded. Rename it.")
    sys.path[0] = str(Path(where).resolve().parent if is_file else Path.cwd())
    sys.argv[:], project_imports.importing_script = [where], True
    try:
        project_imports.import_file(module, os.path.abspath(where)) if is_file else __import__(
            module
        )
    except (Exception, SystemExit) as error:
        raise DdpwError(f"Importing {where} failed: {type(error).__name__}: {error}") from error
    finally:
        project_imports.importing_script = False
    functions = {key: value for key, value in vars(sys.modules[module]).items() if callable(value)}
    if name not in functions:
        raise DdpwError(f"{where} has no function {name!r}.{did_you_mean(name, functions)}")
    return functions[name]  # type: ignore[no-any-return]


def _function_spec(function: Callable[..., Any], flags: Platform) -> tuple[JobSpec, Parameters]:
    """Return the JobSpec for sweeping a function, and the parameters that trials can give it.

    A decorated function keeps its own Platform, with the flags applied on top.
    """
    task = (
        type(function)(function, overlaid(function.platform, given_fields(flags)), function.client)
        if isinstance(function, Task)
        else RemoteFunction(function, flags)
    )
    spec = JobSpec(task.platform, task._kind, task.__wrapped__, client=task.client)
    every = inspect.signature(task.__wrapped__).parameters.values()
    named = [p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    own = [p for p in named if spec.kind != "wrapper" or p.name not in INJECTED]
    kinds = cells.annotations(task.__wrapped__)
    required = frozenset(p.name for p in own if p.default is p.empty)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
    return spec, Parameters({p.name: kinds[p.name] for p in own}, required, takes_any)
