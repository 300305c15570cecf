"""`ddpw sweep`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..control.bundle.sweep_spec import SweepSpec
from ..control.reports import summaries
from ..control.submit import extension, submission
from ..control.sweep import attend
from ..spec.errors import DdpwError
from ..spec.messages import plural, say
from ..spec.platform import Platform, given_fields
from ..store.folder import JobFolder
from ..store.home import Home
from . import hints, output, sweep_tasks, trial_files, trial_tables
from .flags import with_platform
from .run import AsModule
from .trial_files import Parameters


class SweepCommand(TyperCommand):
    """The parser of `ddpw sweep`, which also accepts our flags after a function's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the words. Flags after a script are the script's, but after a function ours."""
        words = self.make_parser(ctx).parse_args(list(args))[0].get("words")
        if isinstance(words, list | tuple) and words and sweep_tasks.FUNCTION.fullmatch(words[0]):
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
    extend: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Add the trials that this sweep does not have yet to it."),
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
    if not grid and not file:
        raise DdpwError(
            "Give trials with --grid NAME=A,B or --from FILE, before a script or command."
        )
    combine = partial(trial_files.combine, grid or [], file)
    if extend is not None:
        job = Home.default().find(extend)
        if words or parallelism or not pack or module or _changes(job, platform):
            raise DdpwError(
                f"--extend runs the task of sweep {job.id} with that sweep's resources, so give "
                "only --grid or --from with it."
            )
        _extend(job, combine, attached=not detach)
    else:
        spec, parameters = sweep_tasks.named(
            platform.replace(detach=True) if detach else platform, words, module
        )
        hints.point_out(spec)
        trials = SweepSpec([((), call) for call in combine(parameters)], parallelism, pack)
        job = submission.submit(spec, trials, attached=not detach)
    if detach:
        output.print_json(summaries.summary(job)) if as_json else print(job.id)
        return
    end = attend(job)
    trial_tables.show(job, as_json=as_json, as_csv=as_csv)
    output.exit_as(job, end)


def _changes(job: JobFolder, flags: Platform) -> bool:
    """Whether the flags ask for anything that the sweep does not have."""
    return any(getattr(job.platform, name) != value for name, value in given_fields(flags).items())


def _extend(
    job: JobFolder, combine: Callable[[Parameters], list[dict[str, Any]]], *, attached: bool
) -> None:
    plan = extension.plan_of(job)
    if plan.directions:
        raise DdpwError(f"{job.id} is a search, whose sampler chooses the parameters.")
    parameters, defaults = sweep_tasks.stored(job)
    calls = combine(parameters)
    added = extension.extend(job, [((), call) for call in calls], defaults, attached=attached)
    known = len(calls) - len(added)
    passed = f", and passed over {known:,} that it already has" if known else ""
    say(f"added {plural(len(added), 'trial')} to sweep {job.id}{passed}.")
