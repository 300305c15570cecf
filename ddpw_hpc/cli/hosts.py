"""The commands for machines behind SSH: `join`, `targets`, `leave` and `env`."""

from typing import Annotated

import typer

from ..control.config.settings import Config
from ..spec import checks
from ..spec.errors import PlatformError
from ..spec.kinds import CONFIGURABLE
from ..spec.messages import say
from ..spec.site import SLURM
from . import output
from .output import AsJson

environments = typer.Typer(
    help="Build the project's environment on a target.", no_args_is_help=True
)


def join(
    host: Annotated[str, typer.Argument(metavar="HOST", help="An SSH alias, or user@host.")],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The target's name. By default the alias."),
    ] = None,
    interpreter: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python that runs jobs there.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For worker_labels to match.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--kind", metavar="KIND", help="slurm or host. By default slurm, if it has sbatch."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Save a cluster or a host that SSH reaches as a target."""
    from ..control.admin import ssh_targets
    from ..targets.probe import free

    pairs = [text.partition("=") for text in label or ()]
    if wrong := ["".join(pair) for pair in pairs if not pair[0] or not pair[1]]:
        raise PlatformError(f"--label takes KEY=VALUE, not {wrong[0]!r}.")
    kind = kind and checks.one_of(*CONFIGURABLE)("--kind", kind)
    name, probe = ssh_targets.join(host, name, interpreter, {k: v for k, _, v in pairs}, kind)
    if as_json:
        output.print_json({"name": name, "probe": probe.to_json()})
    else:
        software = ", ".join(f"{k} {v}".strip() for k, v in probe.frameworks.items())
        rows = [
            ["kind", "Slurm cluster" if probe.kind == SLURM else "plain host"],
            ["Python", probe.python],
            ["frameworks", software or f"none; `ddpw env sync {name}` builds your project's"],
            *([["memory", f"{probe.memory_gb:.0f} GiB"]] if probe.memory_gb else []),
            ["free", free(probe)],
        ]
        output.print_table([name, probe.host], rows)
    say(f"saved. Use it with --target {name}, or Platform(target={name!r}).")


def targets(as_json: AsJson = False) -> None:
    """List the targets, with what is free on each, and the accounts with providers."""
    from ..control.admin import ssh_targets
    from ..control.cloud import accounts

    rows = ssh_targets.listing(configured := Config.load()) + accounts.listing(configured)
    if as_json:
        output.print_json(rows)
        return
    output.print_table(
        ["NAME", "KIND", "HOST", "FREE", "LABELS"],
        (
            [
                *(row["name"], row["kind"], row["host"], row["error"] or row["free"]),
                ", ".join(f"{key}={value}" for key, value in row["labels"].items()),
            ]
            for row in rows
        ),
    )


def leave(name: Annotated[str, typer.Argument(metavar="TARGET", help="Its name.")]) -> None:
    """Remove a target from the configuration. Its jobs go on."""
    from ..control.admin import ssh_targets

    ssh_targets.leave(name)
    say(f"removed the target {name!r}.")


@environments.command()
def sync(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="Its name.")],
    as_json: AsJson = False,
) -> None:
    """Build it from uv.lock, requirements.txt or pyproject.toml, for this project's jobs."""
    from ..control.admin import env_sync

    python = env_sync.sync(Config.load(), target)
    output.print_json({"interpreter": python}) if as_json else print(python)
