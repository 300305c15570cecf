"""Choosing the CPUs of each of a node's ranks, for a job that sets `bind_cpus`."""

from __future__ import annotations

import math
import os
import sys

from ...machine import cores, gpus, processes
from ...spec.errors import DdpwError
from ...spec.messages import plural, warn
from ...spec.platform import device_type
from ...store import growth
from ...store.folder import Run, Worker
from .node_state import Node


def _seats(node: Node, worker: int) -> tuple[list[frozenset[int]], list[int]]:
    """Return the CPUs near each rank that shares these CPUs, and which of those ranks are ours.

    A sweep's workers and rehearsed nodes each have an agent. All of those agents work out the same
    list, so they need not talk to each other.
    """
    platform, kind = node.launch.job.platform, node.launch.job.kind
    ranks, each = range(platform.n_procs_per_node), platform.n_gpus_per_node
    nodes = 1 if node.alone else platform.n_nodes
    agents = nodes * (1 if kind.batch else growth.workers_at_once(node.launch))
    own = gpus.nearby_cpus() if device_type(platform) == "cuda" else {}
    if own and len(own) >= each and all(own.values()):
        used = [list(own)[rank % each] for rank in ranks]
        if not kind.in_scheduler and (agents > 1 or kind.locks_devices):
            # Others use this machine's other GPUs, so each GPU has a fixed part of its cores.
            every, seats = gpus.nearby_cpus(masked=False), math.ceil(len(ranks) / each)
            if len(every) * seats <= processes.cpu_count():
                mine = [list(every).index(used[rank]) * seats + rank // each for rank in ranks]
                return [near for near in every.values() for _ in range(seats)], mine
        if agents == 1:
            return [own[gpu] for gpu in used], list(ranks)
    first = (worker * nodes + node.index % nodes) % agents * len(ranks)
    return [frozenset()] * (agents * len(ranks)), [first + rank for rank in ranks]


def plan(node: Node, run: Run) -> list[frozenset[int]]:
    """Return the CPUs of each local rank, or raise DdpwError if there are too few."""
    platform, host = node.launch.job.platform, processes.host()
    if sys.platform != "linux":
        raise DdpwError(f"bind_cpus works on Linux only, and {host} runs {sys.platform}.")
    cpus = os.sched_getaffinity(0)
    worker = int(run.path.name.rpartition("-")[2]) if isinstance(run, Worker) else 0
    (nearby, mine), units = _seats(node, worker), cores.among(cpus)
    if len(nearby) > len(cpus):
        raise DdpwError(
            f"bind_cpus needs a CPU for each of {len(nearby)} ranks, and the job may use "
            f"{len(cpus)} on {host}. Ask for more with n_cpus_per_node, run fewer ranks or trials "
            "at once, or leave bind_cpus out."
        )
    if len(nearby) > len(units):
        warn(
            f"{len(nearby)} ranks have {plural(len(units), 'core')} on {host}, so each gets a "
            "hardware thread of its own instead of a core. Ask for more with n_cpus_per_node."
        )
        units = [frozenset({cpu}) for core in units for cpu in sorted(core)]
    shares = cores.divide(units, nearby, (platform.n_cpus_per_node or 0) // len(mine))
    return [shares[seat] for seat in mine]
