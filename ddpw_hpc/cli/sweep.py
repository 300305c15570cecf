"""`ddpw sweep`."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..api.remote import RemoteFunction
from ..api.task import Task
from ..control.bundle.sweep_spec import SweepSpec
from ..control.config.platform_text import overlaid
from ..control.reports import summaries
from ..control.submit import submission
from ..control.sweep import attend
from ..node.common import project_imports
from ..node.rank.placeholders import is_certain, placeholders
from ..node.rank.task_call import INJECTED
from ..spec.errors import DdpwError, did_you_mean
from ..spec.jobspec import JobSpec
from ..spec.platform import Platform, given_fields
from . import cells, hints, output, trial_files, trial_tables
from .flags import with_platform
from .run import AsModule, spec_of
from .trial_files import Parameters

_FUNCTION = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")


class SweepCommand(TyperCommand):
    """The parser of `ddpw sweep`, which also accepts our flags after a function's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the words. Flags after a script are the script's, but after a function ours."""
        words = self.make_parser(ctx).parse_args(list(args))[0].get("words")
        if isinstance(words, list | tuple) and words and _FUNCTION.fullmatch(words[0]):
            ctx.allow_interspersed_args = True
        return super().parse_args(ctx, args)


@with_platform
def sweep(
    platform: Platform,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE.py:FUNCTION | SCRIPT.py ARGS | -- COMMAND",
            show_default=False,
            help="A function, or what `ddpw run` takes, with {NAME} in its arguments.",
        ),
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Values to try. Several grids multiply."),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="A CSV or JSON Lines file with a trial on each row."
        ),
    ] = None,
    parallelism: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Trials at once.")
    ] = None,
    pack: Annotated[bool, typer.Option(help="Let trials share allocations.")] = True,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the id and return at once; on rented boxes too.")
    ] = False,
    module: AsModule = False,
    as_json: output.AsJson = False,
    as_csv: trial_tables.AsCsv = False,
) -> None:
    """Run a function or a script for each trial, and print the results."""
    platform = platform.replace(detach=True) if detach else platform
    reference = _FUNCTION.fullmatch(words[0]) if words and not module else None
    if words and reference and len(words) > 1:
        raise DdpwError(
            f"{words[0]} gets its arguments from --grid or --from, so {words[1]!r} is one too many."
        )
    if not grid and not file:
        raise DdpwError(
            "Give trials with --grid NAME=A,B or --from FILE, before a script or command."
        )
    if reference:
        spec, parameters = _function_spec(_load(*reference.groups()), platform)
    else:
        spec = spec_of(platform, words, module)
        names = placeholders(spec.command)
        parameters = Parameters(
            dict.fromkeys(names, cells.AS_TEXT), frozenset(filter(is_certain, names))
        )
    hints.point_out(spec)
    calls = trial_files.combine(grid or [], file, parameters)
    job = submission.submit(
        spec, SweepSpec([((), call) for call in calls], parallelism, pack), attached=not detach
    )
    if detach:
        output.print_json(summaries.summary(job)) if as_json else print(job.id)
        return
    end = attend(job)
    trial_tables.show(job, as_json=as_json, as_csv=as_csv)
    output.exit_as(job, end)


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
