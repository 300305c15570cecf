"""Dividing this machine's cores among ranks, so that each has its own and is near its GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ..spec.units import parse_ranges

CPUS = Path("/sys/devices/system/cpu")
Core = frozenset[int]
"""The hardware threads of one core, by their CPU numbers."""


def listed_in(path: Path) -> frozenset[int]:
    """Return the CPUs that a file of sysfs lists, or none if it cannot be read."""
    with suppress(OSError):
        return frozenset(parse_ranges(path.read_text()))
    return frozenset()


def among(cpus: Collection[int]) -> list[Core]:
    """Group CPUs into cores. The cores of one NUMA node come together, in order."""

    def core(cpu: int) -> Core:
        siblings = listed_in(CPUS / f"cpu{cpu}/topology/thread_siblings_list")
        return siblings.intersection(cpus) | {cpu}

    def place(core: Core) -> tuple[int, int]:
        nodes = CPUS.glob(f"cpu{min(core)}/node[0-9]*")
        return min((int(node.name[4:]) for node in nodes), default=0), min(core)

    return sorted(set(map(core, cpus)), key=place)


def divide(
    cores: Sequence[Core], nearby: Sequence[frozenset[int]], least: int = 1
) -> list[frozenset[int]]:
    """Return the CPUs of each rank. No core goes to two ranks, so there must be enough cores.

    `nearby` has for each rank the CPUs that are near its GPU, or none if that is unknown. A rank
    gets at most an equal share of the cores. It gets far ones only to reach `least` CPUs, or if
    some of its near ones are not among `cores`, as when Slurm has chosen them.
    """
    share, free, usable = len(cores) // len(nearby), list(cores), frozenset[int]().union(*cores)
    taken: list[frozenset[int]] = []
    counts, rivals = [], Counter(nearby)
    for near in nearby:
        close = [core for core in free if core & near]
        mine = close[: min(share, len(close) // rivals[near])]
        rivals[near] -= 1
        free = [core for core in free if core not in mine]
        taken.append(frozenset[int]().union(*mine))
        counts.append(len(mine))
    for rank, near in enumerate(nearby):
        content = counts[rank] and near <= usable
        for _ in range(share - counts[rank]):
            if not (content and len(taken[rank]) >= least):
                taken[rank] |= free.pop(0)
    return taken
