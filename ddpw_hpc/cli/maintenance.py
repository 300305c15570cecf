"""`ddpw stack`, `retry` and `clean`."""

import sys
from typing import Annotated

import typer

from ..control.access import stack_requests
from ..control.admin import cleanup
from ..control.monitor import logs
from ..control.monitor.wait import wait
from ..control.reports import summaries
from ..control.submit import relaunch
from ..node.common import stacks
from ..spec.messages import plural, say
from ..spec.platform import Platform, given_fields
from ..spec.units import parse_seconds, show_bytes
from ..store.home import Home
from . import output
from .flags import with_platform
from .output import AsJson, Key

_NOTHING = ("None", "null")


def stack(key: Key, trial: output.TrialIndex = None, as_json: AsJson = False) -> None:
    """Show where each rank of a running job is, the odd one out first."""
    job = Home.default().find(key)
    if job.manifest.sweep and trial is None:
        raise typer.BadParameter(
            f"{job.id} is a sweep: say which of its trials.", param_hint="--trial"
        )
    nodes = stack_requests.ask(job, None if trial is None else output.trial_of(job, trial))
    if as_json:
        output.print_json(
            [{"ranks": r, "hosts": h, "stack": text} for r, h, text in stacks.groups(nodes)]
        )
    else:
        logs.show([stacks.render(nodes)])


@with_platform
def retry(
    context: typer.Context,
    key: Key,
    platform: Platform,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Run today's code instead of the job's snapshot.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a finished job again from its checkpoints, with other resources if you give any.

    It keeps its id. Of a sweep, only the trials that did not complete run again.
    """
    job = Home.default().find(key)
    # A Platform forgets a field that is None, and here that means to unset it.
    pairs = (text.partition("=") for text in context.params.get("set") or ())
    unset = [n.replace("-", "_") for n, _, text in pairs if "." not in n and text in _NOTHING]
    relaunch.relaunch(job, given_fields(platform) | dict.fromkeys(unset), refresh=refresh)
    if as_json:
        output.print_json(summaries.summary(job))
    else:
        print(job.id, flush=True)
    if job.kind.rented and not job.platform.detach:
        say("it ends with this command, which therefore waits for it.")
        output.exit_as(job, wait(job))


def clean(
    older_than: Annotated[
        str, typer.Option(metavar="SPAN", help="Days since the job ended, or such as 12h.")
    ] = "30d",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old finished jobs, with their outputs and checkpoints.

    Snapshots that no job uses go too.
    """
    try:
        age = parse_seconds(older_than, bare_unit=86400)
    except ValueError as error:
        raise typer.BadParameter(f"{error}. Try 30d or 12h.", param_hint="--older-than") from None
    home = Home.default()
    plan = cleanup.plan(home, age)
    if plan.items and not as_json:
        rows = ([i.kind, i.path.name, i.label, show_bytes(i.size)] for i in plan.items)
        output.print_table(["KIND", "ID", "NAME", "SIZE"], rows)
    for note in plan.notes:
        say(note)
    amount = f"{plural(len(plan.items), 'item')}, {show_bytes(sum(i.size for i in plan.items))}"
    may_ask = sys.stdin.isatty() and not as_json
    go = (
        bool(plan.items)
        and not dry_run
        and (yes or (may_ask and typer.confirm(f"Remove {amount}?", err=True)))
    )
    removed = cleanup.carry_out(plan) if go else []
    if as_json:
        output.print_json([{**vars(item), "removed": item in removed} for item in plan.items])
    if go:
        say(f"removed {plural(len(removed), 'item')}.")
    else:
        say(
            f"nothing was removed; --yes removes these {amount}."
            if plan.items
            else "nothing to remove."
        )
