"""What a target has, and what of it is free. This runs there, on the standard library alone."""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..machine import device_locks, gpu_matching, gpus, processes
from ..machine.gpus import Gpu
from ..spec.errors import DdpwError
from ..spec.platform import Platform
from ..spec.site import SLURM
from ..spec.units import GIB
from .slurm import cluster
from .slurm.cluster import Node, Partition
from .software import versions


@dataclass(frozen=True)
class Probe:
    kind: str
    """`local`, `host` or `slurm`."""
    host: str = ""
    python: str = ""
    """The version that would run the job; empty if that was not asked, and is not evident."""
    frameworks: dict[str, str] = field(default_factory=dict)
    """Versions by name; empty text for a library that has no metadata."""
    cpus: int = 0
    free_cpus: int = 0
    memory_gb: float = 0
    gpus: list[Gpu] = field(default_factory=list)
    """These four are the machine's own, and stay empty for a cluster."""
    partitions: list[Partition] = field(default_factory=list)
    error: str | None = None
    boot: str = ""
    """Tells apart machines that have the same host name."""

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
    return kind == SLURM and "image" in platform.template_options


def take(kind: str, platform: Platform, *, software: bool) -> Probe:
    """What goes wrong becomes the probe's `error`, beside what was found until then."""
    found: dict[str, Any] = {"host": processes.host()}
    with suppress(OSError):
        found["boot"] = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    try:
        found |= {"partitions": cluster.probe()} if kind == SLURM else _machine()
        if not in_container(kind, platform):
            found |= _software(kind, platform, software)
    except (DdpwError, OSError) as error:
        found["error"] = str(error)
    return Probe(kind, **found)


def _machine() -> dict[str, Any]:
    (locked, cores), cpus = device_locks.taken(promised=True), processes.cpu_count()
    return {
        "cpus": cpus,
        "free_cpus": max(cpus - cores, 0),
        "memory_gb": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB,
        "gpus": [
            dataclasses.replace(gpu, busy=gpu.busy or gpu.entry in locked) for gpu in gpus.devices()
        ],
    }


def _software(kind: str, platform: Platform, wanted: bool) -> dict[str, Any]:
    if wanted or platform.frameworks or platform.python:
        return dict(zip(("python", "frameworks"), versions(platform), strict=True))
    if not platform.setup and not platform.interpreter:
        return {"python": ".".join(map(str, sys.version_info[:3]))}
    python = os.path.expanduser(platform.interpreter or "")
    evident = kind != SLURM and not platform.setup
    if evident and not shutil.which(python, path=platform.env.get("PATH")):
        raise DdpwError(f"interpreter {platform.interpreter!r} is not a program there")
    return {}


def free(probe: Probe) -> str:
    """Such as `2/4 A100, 30/32 CPUs`. Empty for a target that could not be looked at."""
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
