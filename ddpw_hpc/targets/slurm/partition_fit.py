"""Comparing a request with a partition: the limit it exceeds, and the nearest request that fits."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...spec.errors import did_you_mean
from ...spec.messages import plural
from ...spec.platform import Platform
from ...spec.units import GIB, show_bytes, show_seconds
from ..probe import Node, Partition


@dataclass(frozen=True)
class Demand:
    """The resources that Slurm is really asked for, less the directives that the target omits."""

    nodes: int = 1
    gpus: int = 0
    gpu_type: str | None = None
    cpus: int = 0
    memory: float = 0
    minutes: float = 0
    constraint: str | None = None
    account: str | None = None

    @staticmethod
    def of(platform: Platform, chosen: Mapping[str, Any]) -> Demand:
        on_gpus = any(name in chosen for name in ("gpus-per-node", "gpus")) or "gpu" in str(
            chosen.get("gres")
        )
        numbers = {
            name: v for name in ("cpus-per-task", "time") if isinstance(v := chosen.get(name), int)
        }
        return Demand(
            nodes=platform.n_nodes,
            gpus=platform.n_gpus_per_node * on_gpus,
            gpu_type=platform.gpu_type if on_gpus else None,
            cpus=numbers.get("cpus-per-task", 0),
            memory=(platform.mem_per_node or 0) * ("mem" in chosen),
            minutes=numbers.get("time", 0),
            constraint=chosen.get("constraint"),
            account=chosen.get("account"),
        )


def _has_features(node: Node, constraint: str | None) -> bool:
    """Whether a node meets a constraint such as `a&b` or `a|b`.

    A constraint with counts, brackets or mixed operators counts as met, and is left to Slurm.
    """
    if not constraint or re.search(r"[*\[(!]|\|.*[&,]|[&,].*\|", constraint):
        return True
    return (any if "|" in constraint else all)(
        name in node.features for name in re.split("[&,|]", constraint)
    )


def _fits(node: Node, demand: Demand) -> bool:
    enough = node.cpus >= demand.cpus and node.memory >= demand.memory
    return (
        enough
        and node.gpu_count(demand.gpu_type) >= demand.gpus
        and _has_features(node, demand.constraint)
    )


def able_nodes(demand: Demand, partition: Partition) -> list[Node]:
    return [node for node in partition.nodes if _fits(node, demand)]


def free_nodes(demand: Demand, partition: Partition) -> int:
    """Return how many of the partition's nodes have the CPUs and GPUs to spare at present."""
    return (partition.state == "UP") * sum(
        node.free_cpus >= max(demand.cpus, 1)
        and sum(n for kind, n in node.free_gpus.items() if demand.gpu_type in (None, kind))
        >= demand.gpus
        for node in able_nodes(demand, partition)
    )


def _names(nodes: list[Node]) -> str:
    return ", ".join(node.name for node in nodes[:4]) + (", ..." if len(nodes) > 4 else "")


def hardware_refusal(demand: Demand, partition: Partition) -> str | None:
    """Return why the partition's nodes cannot meet the demand, or None if they can."""
    nodes = [node for node in partition.nodes if _has_features(node, demand.constraint)]
    if demand.constraint and not nodes:
        known = sorted({feature for node in partition.nodes for feature in node.features})
        absent = [name for name in re.split("[&,|]", demand.constraint) if name not in known]
        hint = did_you_mean(absent[0], known) if absent else ""
        return (
            f"no node has the features {demand.constraint!r}. Its nodes have: "
            f"{', '.join(known) or 'none'}.{hint}"
        )
    kinds = sorted({kind or "untyped" for node in nodes for kind in node.gpus})
    if demand.gpus and not kinds:
        return f"{plural(demand.gpus, 'GPU')} per node asked for, and its nodes have none."
    if demand.gpus and demand.gpu_type and demand.gpu_type not in kinds:
        hint = did_you_mean(demand.gpu_type.lower(), kinds) or f" Try gpu_type={kinds[0]!r}."
        return f"it has no {demand.gpu_type!r} GPUs, only {', '.join(kinds)}.{hint}"
    measures: list[tuple[str, float, Callable[[Node], float]]] = [
        ("gpus", demand.gpus, lambda node: node.gpu_count(demand.gpu_type)),
        ("cpus", demand.cpus, lambda node: node.cpus),
        ("memory", demand.memory, lambda node: node.memory),
    ]
    for name, wanted, measure in measures:
        if nodes and wanted > (most := max(map(measure, nodes))):
            largest = _names([node for node in nodes if measure(node) == most])
            asked, has = (
                _amount(name, wanted),
                _amount(name, most).removesuffix(" GPUs").removesuffix(" CPUs"),
            )
            return (
                f"{asked} per node asked for, and its largest nodes ({largest}) have "
                f"{has}.\n{_nearest(demand, partition)}"
            )
        nodes = [node for node in nodes if measure(node) >= wanted]
    if len(nodes) < demand.nodes:
        which = (
            f"{len(nodes)}"
            if len(nodes) == len(partition.nodes)
            else f"only {len(nodes)} that fit the request ({_names(nodes)})"
        )
        return (
            f"{plural(demand.nodes, 'node')} asked for, and it has "
            f"{which}.\n{_nearest(demand, partition)}"
        ).strip()
    return None


def _amount(name: str, number: float) -> str:
    return show_bytes(number * GIB) if name == "memory" else f"{number:g} {name[:-1].upper()}s"


def _nearest(demand: Demand, partition: Partition) -> str:
    """Suggest the request that fits and keeps the most GPUs, then memory, then CPUs."""
    candidates = set()
    for node in {
        (n.cpus, n.memory, n.gpu_count(demand.gpu_type), n.features): n for n in partition.nodes
    }.values():
        gpus = min(demand.gpus, node.gpu_count(demand.gpu_type))
        memory = demand.memory if demand.memory <= node.memory else math.floor(node.memory)
        shape = dataclasses.replace(
            demand, gpus=gpus, cpus=min(demand.cpus, node.cpus), memory=memory
        )
        able = min(
            sum(_fits(other, shape) for other in partition.nodes), partition.max_nodes or math.inf
        )
        if able and (gpus or not demand.gpus):
            wanted = math.ceil(demand.nodes * demand.gpus / gpus) if gpus else demand.nodes
            candidates.add(dataclasses.replace(shape, nodes=int(min(wanted, able))))
    if not candidates:
        return ""
    best = max(candidates, key=lambda d: (d.nodes * d.gpus, d.memory, d.cpus, d.nodes))
    fields = {
        "nodes": "n_nodes",
        "gpus": "n_gpus_per_node",
        "cpus": "n_cpus_per_node",
        "memory": "mem_per_node",
    }
    changes = (
        f"{field}={getattr(best, name):g}"
        for name, field in fields.items()
        if getattr(best, name) != getattr(demand, name)
    )
    return f"Try {', '.join(changes)}."


def policy_refusal(demand: Demand, partition: Partition) -> str | None:
    if partition.state in ("INACTIVE", "DRAIN"):
        return f"it is {partition.state}, and takes no jobs."
    if partition.max_minutes and demand.minutes > partition.max_minutes:
        asked, limit = show_seconds(demand.minutes * 60), show_seconds(partition.max_minutes * 60)
        return (
            f"{asked} ({demand.minutes:g} minutes) asked for, and its limit is {limit}.\nTry "
            f"timeout_min={partition.max_minutes:g}, and continue with should_stop() and requeue()."
        )
    if partition.max_nodes and demand.nodes > partition.max_nodes:
        return (
            f"{demand.nodes} nodes asked for, and it allows {partition.max_nodes} to a job.\nTry "
            f"n_nodes={partition.max_nodes}."
        )
    if demand.account and partition.accounts and demand.account not in partition.accounts:
        return f"it is for the accounts {', '.join(partition.accounts)}, not {demand.account!r}."
    return None


def refusal(demand: Demand, partition: Partition) -> str | None:
    """Return why the partition can never run the request, or None if nothing is seen to stop it."""
    return hardware_refusal(demand, partition) or policy_refusal(demand, partition)


def explain(demand: Demand, names: str | None, partitions: list[Partition]) -> str | None:
    """Return why a partition that was asked for refuses the job, or None if none refuses it.

    `names` lists the partitions, separated by commas. Without it, the default is checked.
    """
    known = {partition.name: partition for partition in partitions}
    asked = names.split(",") if names else [p.name for p in partitions if p.is_default]
    fitting = [p.name for p in partitions if p.name not in asked and not refusal(demand, p)]
    instead = (
        f"\nIt fits as it is on partition {' or '.join(map(repr, fitting[:3]))}." if fitting else ""
    )
    if not asked:
        return f"this cluster has no default partition.{instead}"
    for name in asked:
        if name not in known:
            return (
                f"there is no partition {name!r}; there are "
                f"{', '.join(known)}.{did_you_mean(name, known)}"
            )
        if why := refusal(demand, known[name]):
            return f"on partition {name!r}, {why}{instead}"
    return None
