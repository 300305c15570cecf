"""What a target has, and what of it is free."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..machine import gpu_matching
from ..machine.gpus import Gpu
from ..spec.kinds import KINDS
from ..spec.platform import Platform


@dataclass(frozen=True)
class Node:
    """One node of a cluster, with what it has and what is free."""

    name: str
    cpus: int
    memory: float
    """Its memory in GiB."""
    gpus: dict[str, int] = field(default_factory=dict)
    """The number of its GPUs by type. Those without a type are under the empty name."""
    features: frozenset[str] = frozenset()
    free_cpus: int = 0
    free_gpus: dict[str, int] = field(default_factory=dict)

    def gpu_count(self, kind: str | None) -> int:
        return sum(count for name, count in self.gpus.items() if kind in (None, name))


@dataclass(frozen=True)
class Partition:
    """A Slurm partition, with its nodes and its limits."""

    name: str
    nodes: list[Node]
    is_default: bool = False
    state: str = "UP"
    preemptible: bool = False
    max_minutes: float | None = None
    max_nodes: int | None = None
    accounts: list[str] | None = None
    """The accounts that may use it, or None if all may."""

    def gpus(self, *, free: bool = False) -> Counter[str]:
        totals: Counter[str] = Counter()
        for node in self.nodes:
            totals.update(node.free_gpus if free else node.gpus)
        return totals


@dataclass(frozen=True)
class Probe:
    """A target's report of what it has and how much of that is free."""

    kind: str
    """`local`, `host` or `slurm`."""
    host: str = ""
    python: str = ""
    """The Python version that would run the job. It is empty if that was not found out."""
    frameworks: dict[str, str] = field(default_factory=dict)
    """The libraries' versions by name. A library without metadata has an empty version."""
    cpus: int = 0
    free_cpus: int = 0
    memory_gb: float = 0
    gpus: list[Gpu] = field(default_factory=list)
    """The machine's GPUs. For a cluster, this and the three fields above stay empty."""
    partitions: list[Partition] = field(default_factory=list)
    error: str | None = None
    boot: str = ""
    """The kernel's boot id, which tells apart machines that have the same host name."""

    @staticmethod
    def failed(kind: str, why: str) -> Probe:
        return Probe(kind, error=why)

    def to_json(self) -> dict[str, Any]:
        data = dataclasses.asdict(self)
        for partition in data["partitions"]:
            for node in partition["nodes"]:
                node["features"] = sorted(node["features"])
        return data

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Probe:
        def partition(row: dict[str, Any]) -> Partition:
            nodes = [Node(**n | {"features": frozenset(n["features"])}) for n in row["nodes"]]
            return dataclasses.replace(Partition(**row), nodes=nodes)

        nested: dict[str, Any] = {
            "gpus": [Gpu(**row) for row in data["gpus"]],
            "partitions": [partition(row) for row in data["partitions"]],
        }
        return Probe(**{**data, **nested})


def in_container(kind: str, platform: Platform) -> bool:
    """Whether the job's Python is one that the login node cannot run."""
    return KINDS[kind].batch and "image" in platform.template_options


def free(probe: Probe) -> str:
    """Describe what is free, as in `2/4 A100, 30/32 CPUs`. It is empty if nothing was found."""
    spare: Counter[str] = Counter()
    total: Counter[str] = Counter()
    # A node may be in several partitions.
    nodes = {node.name: node for p in probe.partitions for node in p.nodes}.values()
    for node in nodes:
        total.update({kind or "GPUs": count for kind, count in node.gpus.items()})
        spare.update({kind or "GPUs": count for kind, count in node.free_gpus.items()})
    for gpu in probe.gpus:
        total[gpu_matching.short_name(gpu)] += 1
        spare[gpu_matching.short_name(gpu)] += not gpu.busy
    total["CPUs"] = probe.cpus + sum(node.cpus for node in nodes)
    spare["CPUs"] = probe.free_cpus + sum(node.free_cpus for node in nodes)
    return ", ".join(f"{spare[name]}/{count} {name}" for name, count in total.items() if count)
