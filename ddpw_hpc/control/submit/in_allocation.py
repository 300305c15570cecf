"""Filling in a run's Platform from the held allocation that it names, and checking that it fits."""

from __future__ import annotations

import dataclasses
from typing import NoReturn

from ...lifecycle import tickets
from ...spec.device import Device
from ...spec.errors import UnschedulableError
from ...spec.platform import Platform, given_fields
from ...spec.site import HELD_HERE, HELD_SLURM, Site
from ...store import allocations
from ...store.folder import JobFolder
from ...store.home import Home
from ..config.settings import Config, layered

_CHOSEN_ONCE = ("target", "partition", "account", "qos", "constraint", "gpu_type")
_MOST_AT_ONCE = 4


def _refuse(holder: JobFolder, reason: str) -> NoReturn:
    raise UnschedulableError({holder.manifest.name: reason})


def running(home: Home, key: str) -> JobFolder:
    """Return the allocation with this name or id, unless it is known to have ended."""
    holder = allocations.find(home, key)
    if holder.current().end():
        _refuse(
            holder,
            f"this allocation has ended, as `ddpw status {holder.id}` explains. `ddpw allocate` "
            "makes a new one.",
        )
    return holder


def filled(configured: Config, asked: Platform) -> tuple[Platform, Site, JobFolder]:
    """Return a run's whole Platform, its Site and its allocation."""
    holder, given = running(configured.home, str(asked.allocation)), given_fields(asked)
    assert holder.manifest.terms
    held, defaults = holder.platform, dict(holder.manifest.terms.fields)
    if asked.fallback_targets:
        _refuse(holder, "a run in an allocation has no fallback_targets. Leave them out.")
    on_cpus = "cpu" in (asked.accelerator, given.get("device", Device.AUTO).value)
    if on_cpus and held.device is not Device.CPU:
        defaults |= {"n_gpus_per_node": 0}
    if {"n_gpus_per_node", "n_cpus_per_node", "engine"} & given.keys() or on_cpus:
        defaults.pop("n_procs_per_node", None)
    if "n_gpus_per_node" in given:
        defaults.pop("n_cpus_per_node", None)
    for name in ("device", "accelerator") if {"device", "accelerator"} & given.keys() else ():
        defaults.pop(name, None)
    fields = layered(defaults, given) | {"allocation": holder.id}
    platform, _ = configured.apply(Platform(**{"target": held.target} | fields))
    check(holder, platform, [name for name in _CHOSEN_ONCE if name in given])
    kind = HELD_SLURM if holder.kind.in_scheduler else HELD_HERE
    return platform, dataclasses.replace(holder.manifest.site, kind=kind), holder


def check(holder: JobFolder, platform: Platform, chosen: list[str]) -> None:
    """Refuse a run that asks for more than is held, or for other values of the `chosen` fields."""
    held = holder.platform
    for name in chosen:
        if (value := getattr(platform, name)) != getattr(held, name):
            has = f"has {name}={getattr(held, name)!r}"
            _refuse(holder, f"the run asks for {name}={value!r}, and this allocation {has}.")
    if why := tickets.misfit(platform, held.n_nodes, held.n_gpus_per_node, held.n_cpus_per_node):
        _refuse(holder, why)
    if held.mem_per_node and (platform.mem_per_node or 0) > held.mem_per_node:
        _refuse(
            holder,
            f"mem_per_node asks for {platform.mem_per_node:g} GiB, and the allocation holds "
            f"{held.mem_per_node:g}. Ask for less, or allocate more.",
        )


def workers_that_fit(holder: JobFolder, platform: Platform) -> int:
    """Return how many workers of this size fit into an allocation side by side."""
    held, cpus = holder.platform, platform.n_cpus_per_node
    each = [held.n_gpus_per_node // platform.n_gpus_per_node] if platform.n_gpus_per_node else []
    if cpus:
        each.append(held.n_cpus_per_node // cpus if held.n_cpus_per_node else _MOST_AT_ONCE)
    return min(each, default=1) * (held.n_nodes // platform.n_nodes)
