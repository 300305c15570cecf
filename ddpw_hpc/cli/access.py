"""`ddpw shell`, `forward` and `debug`."""

from typing import Annotated

import typer

from ..control.access import debugging, forwarding
from ..control.access import shell as shells
from ..spec.messages import say
from ..store.folder import JobFolder
from ..store.home import Home
from . import output
from .output import Key, TrialIndex

Node = Annotated[int, typer.Option(metavar="K", min=0, help="Which node, counted from 0.")]


def shell(
    key: Key,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", show_default=False, help="Run this instead."),
    ] = None,
    node: Node = 0,
    trial: TrialIndex = None,
) -> None:
    """Open a shell on a running job's node, in its folder and environment."""
    job = _found(key, trial)
    raise typer.Exit(shells.run(job, trial, node, command or []))


def forward(
    key: Key,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="The port on the job's node.")],
    to: Annotated[
        int | None,
        typer.Option(metavar="PORT", min=1, max=65535, help="The port on this machine."),
    ] = None,
    node: Node = 0,
    trial: TrialIndex = None,
) -> None:
    """Bring a port of a running job to this machine, until Ctrl-C or the job's end."""

    def announce(local: int) -> None:
        say(f"port {port} of job {job.id} is here. Ctrl-C ends that, and the job goes on.")
        print(f"http://{forwarding.LOOPBACK}:{local}", flush=True)

    forwarding.forward(job := _found(key, trial), trial, node, (port, to), announce)
    say(f"job {job.id} has hung up.")


def debug(
    key: Key,
    rank: Annotated[
        int | None, typer.Option(metavar="R", min=0, help="By default, the lowest that is paused.")
    ] = None,
    trial: TrialIndex = None,
) -> None:
    """Attach pdb to a rank that is paused at a breakpoint or an exception."""
    job = _found(key, trial)
    debugging.attach(job, debugging.find(job, trial, rank))


def _found(key: str, trial: int | None) -> JobFolder:
    job = Home.default().find(key)
    if trial is not None:
        output.trial_of(job, trial)  # It refuses a trial that the job does not have.
    return job
