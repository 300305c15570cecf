"""`ddpw cloud`: connecting accounts, listing offers, boxes and costs, and deleting all boxes."""

import time
from typing import Annotated

import typer

from ..api.cloud import gpu_fields
from ..control.cloud import accounts
from ..control.config.settings import Config
from ..control.reports import costs
from ..spec.errors import DdpwError, PlatformError, UnschedulableError
from ..spec.messages import plural, say, warn
from ..spec.platform import Platform
from ..spec.site import CLOUD
from ..spec.units import show_dollars, show_seconds
from ..store.home import Home
from ..targets.cloud import abandoned_boxes, market
from . import output
from .output import AsJson

cloud = typer.Typer(help="Rent GPUs, and see what they cost.", no_args_is_help=True)


@cloud.command()
def connect(
    provider: Annotated[
        str, typer.Argument(metavar="PROVIDER", help="runpod, vastai, gcp or colab.")
    ],
    secret_ref: Annotated[
        str | None,
        typer.Option(metavar="REF", help="env://VARIABLE or file://PATH; never the key."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The credential's name. By default the provider's."
        ),
    ] = None,
    options: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as project=NAME.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace another account that has this name.")
    ] = False,
) -> None:
    """Try an account with a provider, and save a reference to its key."""
    if not all("=" in text for text in options or ()):
        raise PlatformError("--set takes KEY=VALUE.")
    table = dict(text.split("=", 1) for text in options or ())
    saved = accounts.connect(Config.load(), provider, name, secret_ref, table, replace=replace)
    say(f"saved. Use it with --target {saved}, or --target cloud.")


@cloud.command()
def offers(
    wanted: Annotated[
        str | None, typer.Argument(metavar="GPUS", help="Short for --gpus, such as A100:4.")
    ] = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="[TYPE:]N", help="GPUs on each node. By default one.")
    ] = None,
    provider: Annotated[
        str,
        typer.Option("--target", metavar="NAME", help="A provider or a credential; cloud is all."),
    ] = CLOUD,
    nodes: Annotated[int, typer.Option(metavar="N", help="Nodes.")] = 1,
    price_cap: Annotated[
        str | None,
        typer.Option(metavar="DOLLARS", help="The most that rented boxes may cost an hour."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what can be rented now, cheapest first."""
    if wanted and gpus:
        raise PlatformError(f"The GPUs are given twice: {wanted} and --gpus {gpus}.")
    configured = Config.load()
    platform = Platform(n_nodes=nodes, price_cap=price_cap, **gpu_fields(wanted or gpus or "1"))
    abandoned_boxes.reap(configured.home)
    credentials = accounts.credentials_for(configured, provider)
    quotes, reasons = market.quotes(credentials, platform, configured.home)
    if not quotes:
        raise UnschedulableError(reasons)
    rows = [
        {"target": q.credential.name, "provider": q.credential.provider}
        | {key: getattr(q.offer, key) for key in ("id", "gpu_type", "gpus", "region", "price")}
        for q in quotes
    ]
    if as_json:
        output.print_json(rows)
    else:
        output.print_table(
            ["TARGET", "GPUS", "REGION", "AN HOUR"],
            (
                [
                    *(q.credential.name, f"{q.offer.gpus} x {q.offer.gpu_type}", q.offer.region),
                    show_dollars(q.offer.price),
                ]
                for q in quotes
            ),
        )
    for name, why in reasons.items():
        warn(f"{name}: {why}")


def _print_boxes(rows: list[costs.Row]) -> None:
    output.print_table(
        ["BOX", "ACCOUNT", "GPUS", "JOB", "STATE", "RENTED", "TIME", "AN HOUR", "COST"],
        (
            [
                *(row.name, row.account, row.gpus, row.job, row.state),
                time.strftime("%b %d %H:%M", time.localtime(row.created)),
                *(show_seconds(row.seconds), show_dollars(row.rate)),
                show_dollars(row.cost) + " (estimate)" * row.is_estimate,
            ]
            for row in rows
        ),
    )


@cloud.command()
def ls(as_json: AsJson = False) -> None:
    """List your boxes that are not confirmed to be deleted."""
    abandoned_boxes.reap(Home.default())
    rows = costs.rows(Home.default(), only_open=True)
    if as_json:
        output.print_json(rows)
    elif rows:
        _print_boxes(rows)
    else:
        say("no box is running.")


@cloud.command()
def cost(as_json: AsJson = False) -> None:
    """Show what your boxes have cost, by their hourly rates."""
    abandoned_boxes.reap(Home.default())
    totals = costs.totals(Home.default())
    if as_json:
        output.print_json(totals)
        return
    if totals.boxes:
        _print_boxes(totals.boxes[:20])
    print(
        f"Spent: {show_dollars(totals.spent)}, on {plural(len(totals.boxes), 'lease')}. Running "
        f"now: {totals.running}, at {show_dollars(totals.rate)} an hour."
        + (f" That leaves out {totals.unpriced} of unknown price." if totals.unpriced else "")
    )


@cloud.command("kill-all")
def kill_all(
    no_fetch: Annotated[bool, typer.Option("--no-fetch", help="Give up the jobs' files.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cancel every job on a rented box, fetch its files, and delete the box."""
    try:
        credentials = list(Config.load().credentials.values())
    except DdpwError as error:  # Go on, because each lease holds all that is needed to end it.
        warn(str(error))
        credentials = []
    result = abandoned_boxes.kill_all(Home.default(), credentials, fetch=not no_fetch)
    if as_json:
        output.print_json(result)
    say(f"boxes deleted: {len(result.deleted)}. Not confirmed: {len(result.left)}.")
    if result.cancelled:
        say(f"cancelled before they had a box: {', '.join(result.cancelled)}.")
    for problem in (problems := [*result.problems(), *result.losses()]):
        warn(problem)
    raise typer.Exit(bool(problems))
