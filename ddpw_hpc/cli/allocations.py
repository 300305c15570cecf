"""`ddpw allocate` and `ddpw release`."""

from typing import Annotated

import typer

from ..control.reports import explanation
from ..control.run import allocating
from ..spec.messages import say
from ..spec.platform import Platform
from ..store.home import Home
from . import output
from .flags import with_platform


@with_platform
def allocate(
    platform: Platform,
    idle: Annotated[
        str, typer.Option(metavar="SPAN", help="Release it after this long without a run.")
    ] = "30m",
    detach: Annotated[bool, typer.Option("--detach", help="Do not wait until it runs.")] = False,
) -> None:
    """Hold nodes, so that runs with --allocation NAME start at once.

    It prints the allocation's id. Without --name, its name is dev.
    """
    if not 1 <= (seconds := output.seconds("--idle", idle)) <= 10**8:
        raise typer.BadParameter("it must be from 1 s to three years.", param_hint="--idle")
    job = allocating.allocate(platform, seconds)
    print(job.id, flush=True)
    if detach:
        return
    if end := allocating.wait_until_ready(job):
        output.exit_as(job, end)
    name = job.manifest.name
    say(
        f"allocation {name} is ready on {', '.join(explanation.nodes(job))}. Use it with "
        f"`ddpw run --allocation {name} SCRIPT.py`, and end it with `ddpw release {name}`."
    )


def release(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="An allocation's name or id.")],
) -> None:
    """End held allocations, and the runs in them."""
    for name in names:
        job, was_held = allocating.release(Home.default(), name)
        say(f"allocation {job.manifest.name} {'is released' if was_held else 'had already ended'}.")
