"""`ddpw run`, `submit` and `script`."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import typer

from ..control.access.debugging import AutoAttach
from ..control.reports import summaries
from ..control.run import calls
from ..control.submit import job_request, submission
from ..spec.checks import encoded
from ..spec.errors import DdpwError
from ..spec.jobspec import JobSpec, Kind
from ..spec.kinds import is_queued
from ..spec.platform import Platform, given_fields
from ..spec.site import SLURM
from ..store.folder import JobFolder
from ..store.schema import End
from . import hints, output
from .flags import with_platform
from .torchrun_flags import with_torchrun_flags

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SCRIPT.py ARGS | -m MODULE ARGS | -- COMMAND",
        show_default=False,
        help="What to run.",
    ),
]
AsModule = Annotated[bool, typer.Option("-m", "--module", help="Run a module, as python -m does.")]
Files = Annotated[
    bool, typer.Option("--files", help="Show which files are frozen, linked and left out instead.")
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Let a job on a rented box outlive this command.")
]


def on_slurm(platform: Platform) -> Platform:
    """Return the Platform for a command that needs a queue, with Slurm as the default target.

    A target that has no queue is refused, unless the Platform has fallback targets.
    """
    if platform.allocation:
        raise DdpwError("A run in a held allocation has no queue. Leave --allocation out.")
    if "target" not in given_fields(platform):
        return platform.replace(target=SLURM)
    if not is_queued(platform.target) and not platform.fallback_targets:
        raise DdpwError(
            f"The target {platform.target!r} has no queue. Leave --target out, or give slurm."
        )
    return platform


def spec_of(
    platform: Platform, words: list[str] | None, module: bool, no_python: bool = False
) -> JobSpec:
    """Return the JobSpec for a command line's words, which name a script, module or program."""
    if not words:
        raise DdpwError("Say what to run: SCRIPT.py ARGS, -m MODULE ARGS, or -- COMMAND.")
    if module and no_python:
        raise DdpwError("-m runs a module with Python, and --no-python forbids that. Give one.")
    after_dashes = sys.argv[-len(words) - 1 :][0] == "--" and os.access(words[0], os.X_OK)
    is_script = words[0].endswith(".py") and not (after_dashes or no_python)
    kind: Kind = "script" if is_script else "command"
    return JobSpec(platform, "module" if module else kind, command=tuple(words))


@with_platform
@with_torchrun_flags
def run(
    platform: Platform,
    words: Words = None,
    module: AsModule = False,
    detach: Detach = False,
    no_python: bool = False,
) -> None:
    """Run a job, stream its logs, and exit with its code.

    Flags go before the script, and torchrun's are accepted too. In a Slurm allocation, the job
    uses the nodes that are held.
    """
    platform = platform.replace(detach=True) if detach else platform
    hints.point_out(spec := spec_of(platform, words, module, no_python))
    job, end = calls.attend_command(spec, AutoAttach if _has_terminal() else None)
    output.exit_as(job, _without_repeat(job, end))


def _has_terminal() -> bool:
    """Whether the user can type to this command. In the shell's background, that is not so."""
    with suppress(OSError):
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    return False


def _without_repeat(job: JobFolder, end: End) -> End:
    """Return the end without its traceback, if the user has just seen that in the streamed log.

    This holds for a job of a single rank, unless standard output and error go to different places.
    """
    failure = end.failure
    if failure and failure.kind == "exception" and job.platform.world_size == 1:
        with suppress(OSError):
            if os.path.sameopenfile(1, 2):
                return replace(end, failure=replace(failure, traceback=""))
    return end


@with_platform
@with_torchrun_flags
def submit(
    platform: Platform,
    words: Words = None,
    module: AsModule = False,
    detach: Detach = False,
    as_json: output.AsJson = False,
    no_python: bool = False,
) -> None:
    """Start a job that outlives this command, and print its id."""
    platform = platform.replace(detach=True) if detach else platform
    hints.point_out(spec := spec_of(platform, words, module, no_python))
    request = job_request.check(spec)
    if request.is_tied:
        raise DdpwError(
            "A job on a rented box ends with the command that starts it. Use `ddpw run`; or add "
            "--detach, with --time or --budget."
        )
    job = submission.carry_out(request)
    if as_json:
        output.print_json(summaries.summary(job))
    else:
        print(job.id)


@with_platform
@with_torchrun_flags
def script(
    platform: Platform,
    words: Words = None,
    module: AsModule = False,
    files: Files = False,
    no_python: bool = False,
) -> None:
    """Print the batch script that would go to sbatch.

    Nothing is submitted. Without --target, it is the script for slurm.
    """
    from ..control.submit import dry_run

    if not files:
        sys.stdout.buffer.write(
            encoded(dry_run.script(spec_of(on_slurm(platform), words, module, no_python)))
        )
    elif rows := dry_run.files(spec_of(platform, words, module, no_python)):
        output.print_table(("Path", "In the job", "Why"), rows)
    else:
        print("No snapshot is made, so the job uses all files as they are when it runs.")
