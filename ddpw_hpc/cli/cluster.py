"""The commands that look at a cluster: `cluster`, `plan` and `doctor`."""

import shutil
import time
from typing import Annotated, Any

import typer

from ..control.admin import doctor as checkup
from ..control.config.settings import Config
from ..control.monitor import logs
from ..spec.errors import DdpwError
from ..spec.kinds import kind_of
from ..spec.messages import say
from ..spec.platform import Platform, given_fields
from ..spec.site import SLURM
from ..spec.units import GIB, show_bytes, show_seconds
from . import output
from .flags import with_platform
from .output import AsJson
from .run import AsModule, Words, on_slurm, spec_of


def cluster(
    target: Annotated[
        str, typer.Option(metavar="NAME", help="slurm, or a configured cluster.")
    ] = SLURM,
    as_json: AsJson = False,
) -> None:
    """Show the partitions, their limits, and their free GPUs by type."""
    from ..control.placement import target_probes

    platform, site = Config.load().apply(Platform(target=target))
    if not kind_of(target, site).batch:
        raise DdpwError(f"The target {target!r} has no Slurm. `ddpw targets` shows what it has.")
    if (probe := target_probes.probe(platform, site)).error:
        raise DdpwError(probe.error)
    rows: list[dict[str, Any]] = [
        {
            "partition": p.name,
            "default": p.is_default,
            "preemptible": p.preemptible,
            "state": p.state,
            "max_minutes": p.max_minutes,
            "max_nodes": p.max_nodes,
            "nodes": len(p.nodes),
            "cpus_per_node": max((node.cpus for node in p.nodes), default=0),
            "mem_per_node": max((node.memory for node in p.nodes), default=0),
            "free_cpus": sum(node.free_cpus for node in p.nodes),
            "gpus": {
                kind or "gpu": {"free": p.gpus(free=True)[kind], "total": n}
                for kind, n in p.gpus().items()
            },
        }
        for p in probe.partitions
    ]
    if as_json:
        output.print_json(rows)
        return
    headings = [
        "PARTITION",
        "TIME LIMIT",
        "NODES",
        "LARGEST NODE",
        "FREE CPUS",
        "FREE GPUS",
        "NOTES",
    ]
    output.print_table(headings, map(_partition_cells, rows))


def _partition_cells(row: dict[str, Any]) -> list[object]:
    notes = [name for name in ("default", "preemptible") if row[name]]
    notes += [row["state"].lower()] * (row["state"] != "UP")
    notes += [f"{row['max_nodes']} nodes to a job"] * bool(row["max_nodes"])
    return [
        row["partition"],
        show_seconds(row["max_minutes"] * 60) if row["max_minutes"] else "none",
        row["nodes"],
        f"{row['cpus_per_node']} CPUs, {show_bytes(row['mem_per_node'] * GIB)}",
        row["free_cpus"],
        ", ".join(f"{kind} {n['free']}/{n['total']}" for kind, n in row["gpus"].items()),
        ", ".join(notes),
    ]


@with_platform
def plan(
    platform: Platform, words: Words = None, module: AsModule = False, as_json: AsJson = False
) -> None:
    """Say where and when a job would start, and why not elsewhere.

    Nothing is submitted. Without --target, it asks this machine's Slurm.
    """
    from ..control.submit import dry_run

    spec = spec_of(on_slurm(platform), words or ["plan"], module and bool(words))
    rows = dry_run.plan(spec, has_task=bool(words))
    if as_json:
        output.print_json(rows)
    elif len({row["target"] for row in rows}) == 1 and rows[0]["partition"]:
        output.print_table(["PARTITION", "START", "NOTES"], map(_offer_cells, rows))
    else:
        cells = ([row["target"] + " *" * row["chosen"], *_offer_cells(row)] for row in rows)
        output.print_table(["TARGET", "PARTITION", "START", "NOTES"], cells)
        if any(row["chosen"] for row in rows):
            say("* marks where it would go.")
    raise typer.Exit(0 if any(row["fits"] for row in rows) else 1)


def _offer_cells(row: dict[str, Any]) -> list[str]:
    if row["note"]:
        if not row["note"].startswith(("free", "busy")):
            return ["", "once rented", row["note"]]
        return ["", "now", ""] if row["note"] == "free" else ["", "later", row["note"]]
    if row["start"] is None:
        return [row["partition"], "never", row["reason"]]
    wait = row["start"] - time.time()
    when = time.strftime("%b %d %H:%M", time.localtime(row["start"]))
    notes = ["preemptible"] * row["preemptible"] + ["what --partition auto takes"] * row["auto"]
    return [
        row["partition"],
        "now" if wait < 60 else f"{when}, in {show_seconds(wait)}",
        ", ".join(notes),
    ]


@with_platform
def doctor(
    platform: Platform,
    timeout: Annotated[
        str,
        typer.Option(
            metavar="SPAN", help="Give up on the job after this: seconds, or such as 90m."
        ),
    ] = "10m",
    as_json: AsJson = False,
) -> None:
    """Check the whole path to a target with a tiny job.

    Without --target, it checks Slurm if this machine has it, and else this machine.
    """
    if "target" not in given_fields(platform) and shutil.which("sbatch"):
        platform = platform.replace(target=SLURM)
    done = []
    for check in checkup.checks(platform, output.seconds("--timeout", timeout)):
        done.append(check)
        if not as_json:
            lines = [*check.detail.splitlines(), *([f"Fix: {check.fix}"] if check.fix else [])] or [
                ""
            ]
            logs.show(
                [
                    f"{check.result:<8} {check.name:<12} {lines[0]}",
                    *(" " * 22 + line for line in lines[1:]),
                ]
            )
    if as_json:
        output.print_json(done)
    raise typer.Exit(int(any(check.result == "failed" for check in done)))
