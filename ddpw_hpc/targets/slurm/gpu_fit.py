"""Whether a job fits a cluster, down to the GPUs' memory and vendor, which Slurm does not know."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from ...spec.messages import plural
from ...spec.platform import Platform, cpus_to_ask, device_type
from ...spec.site import Site
from ..probe import Partition
from . import partition_fit, script
from .partition_fit import Demand

_UNTYPED = "untyped"
"""The key, in a target's `gpu_memory`, for the GPUs that Slurm has no type for."""
_ONE_SIZE = {
    "t4": 16,
    "l4": 24,
    "a10": 24,
    "a30": 24,
    "a40": 48,
    "l40": 48,
    "l40s": 48,
    "h200": 141,
}
_VENDORS = {
    "rocm": r"amd|radeon|instinct|(?<![a-z])mi\d\d",
    "cuda": r"nvidia|tesla|geforce|quadro|titan|[rg]tx|(?<![a-z])(g?[bh]|[aklptv])\d",
}


def memory_of(kind: str, site: Site) -> float | None:
    """Return the GiB of a GPU type, from the site or from the type's name, or None if unknown."""
    if (told := site.gpu_memory.get(kind or _UNTYPED)) is not None:
        return told
    name = re.sub("^(nvidia|tesla)[_-]", "", kind.lower())
    # In a MIG profile such as `1g.10gb`, only the last number is memory.
    size = re.search(r"[_.-](\d+)(gb(?![a-z0-9])|g$)", name)
    return int(size[1]) if size else _ONE_SIZE.get(name)


def vendor_of(kind: str, site: Site) -> str | None:
    named = (vendor for vendor, signs in _VENDORS.items() if re.search(signs, kind.lower()))
    return site.gpu_vendor or next(named, None)


def _objection(kind: str, platform: Platform, site: Site) -> str | None:
    name, vendor, size = kind or _UNTYPED, vendor_of(kind, site), memory_of(kind, site)
    if platform.accelerator in _VENDORS and vendor not in (None, platform.accelerator):
        return f"its {name} GPUs are {vendor}, not {platform.accelerator}"
    if platform.gpu_memory_gb and size is None:
        return (
            f'the memory of its {name} GPUs is unknown: set gpu_memory = {{ "{name}" = GIB }} '
            f"under [targets.{platform.target}]"
        )
    if size is not None and size < (platform.gpu_memory_gb or 0):
        return f"its {name} GPUs have {size:g} GiB, not {platform.gpu_memory_gb:g}"
    return None


def _options(platform: Platform, site: Site) -> tuple[dict[str, Any], bool]:
    """Return the `script.options` that decide the fit, and whether `gpu_type` reaches Slurm."""
    extra = script.additional(platform)
    own = "gpu" in str(extra.get("gres")) or any(name.startswith("gpus") for name in extra)
    typed = not own and platform.gpu_request not in ("none", *site.omit)
    cpus = cpus_to_ask(platform)
    chosen = {
        "cpus-per-task": None if "cpus-per-gpu" in extra else cpus,
        "mem": platform.mem_per_node,
        "time": script.minutes(platform),
        "partition": platform.partition,
        "account": platform.account,
        "constraint": platform.constraint,
    }
    chosen = {k: v for k, v in chosen.items() if k not in site.omit} | extra
    chosen |= {"gpus": True} if typed and platform.n_gpus_per_node else {}
    return {k: v for k, v in chosen.items() if v is not None and v is not False}, typed


def _line(text: str | None) -> str:
    return " ".join((text or "").split()).removesuffix(".")


def _able(
    demand: Demand, names: str, site: Site, partitions: list[Partition]
) -> list[Partition] | str:
    """Return those of the partitions asked for that can run the job, or else why none can."""
    if names == "auto":
        barred = "it is preemptible, and the target does not set allow_preemptible"
        refusals = [
            barred
            if p.preemptible and not site.allow_preemptible
            else partition_fit.refusal(demand, p)
            for p in partitions
        ]
        pairs = list(zip(partitions, refusals, strict=True))
        reasons = "; ".join(f"on partition {p.name!r}, {_line(why)}" for p, why in pairs)
        return [p for p, why in pairs if not why] or reasons or "it has no partitions"
    known = {p.name: p for p in partitions}
    asked = names.split(",") if names else [p.name for p in partitions if p.is_default]
    if missing := [name for name in asked if name not in known]:
        return _line(partition_fit.explain(demand, missing[0], partitions))
    able = [known[name] for name in asked if not partition_fit.refusal(demand, known[name])]
    return able or _line(partition_fit.explain(demand, names, partitions))


def _busy(demand: Demand, partitions: list[Partition]) -> str | None:
    most = max(partition_fit.free_nodes(demand, partition) for partition in partitions)
    names = ", ".join(partition.name for partition in partitions)
    return (
        f"{plural(most, 'node')} with room for it in {names}, and {demand.nodes} needed"
        if most < demand.nodes
        else None
    )


def suit(
    platform: Platform, site: Site, partitions: list[Partition]
) -> tuple[Platform, str | None] | str:
    """Return what to submit and why it would have to wait, or else why it cannot run here."""
    if device_type(platform) == "mps":
        return "device='mps' needs a Mac with Apple silicon"
    chosen, typed = _options(platform, site)
    demand = Demand.of(platform, chosen)
    able = _able(demand, str(chosen.get("partition", "")), site, partitions)
    if isinstance(able, str):
        return able

    def kinds(partition: Partition) -> set[str]:
        nodes = partition_fit.able_nodes(demand, partition) if platform.n_gpus_per_node else []
        found = {kind for node in nodes for kind in node.gpus} or ({""} if nodes else set())
        return {platform.gpu_type} if nodes and typed and platform.gpu_type else found

    every = sorted({kind for partition in able for kind in kinds(partition)})
    objections = {kind: why for kind in every if (why := _objection(kind, platform, site))}
    if not objections:
        return platform, _busy(demand, able)
    # Keep Slurm from choosing unsuitable GPUs: ask for the smallest type that will do, or for a
    # partition that has only suitable ones.
    ways: list[tuple[Platform, str | None]] = []
    reasons = list(objections.values())
    for kind in sorted(every, key=lambda kind: memory_of(kind, site) or 0):
        narrow = dataclasses.replace(demand, gpu_type=kind)
        if kind in objections:
            continue
        if not kind or not typed:
            reasons.append(f"its {kind or _UNTYPED} GPUs cannot be asked for by type")
        elif left := [p for p in able if not partition_fit.refusal(narrow, p)]:
            ways.append((platform.replace(gpu_type=kind), _busy(narrow, left)))
        else:
            reasons.append(f"it has too few {kind} GPUs")
    if chosen.get("partition") == platform.partition:
        clean = [p for p in able if not kinds(p) & objections.keys()]
        ways += [(platform.replace(partition=p.name), _busy(demand, [p])) for p in clean]
    return min(ways, key=lambda way: way[1] is not None) if ways else "; ".join(reasons)
