"""What the Slurm job that this process is in holds on each of its nodes.

The controller is asked, because salloc sets no variable for most ways of requesting GPUs.
"""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass

from ...machine import slurm_job
from ...spec.errors import UnschedulableError
from ...spec.site import ALLOCATION
from ...spec.units import parse_ranges
from . import cluster, queue

_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=\S* GRES=(\S*)$", re.MULTILINE)


@dataclass(frozen=True)
class Holding:
    """The job's part of one node."""

    group: str
    """The names of this node and of its neighbours that hold the same, such as `n[1-2]`."""
    cpus: int
    gpus: dict[str, int]
    """The number of GPUs by type. Those without a type are under the empty name."""
    gpu_part: str | None = None
    """`shard` or `mps`, if the job holds a fraction of a GPU by that means."""

    def gpu_count(self, kind: str | None = None) -> int:
        """Return the number of GPUs that may be of this type, or of all GPUs."""
        return sum(n for name, n in self.gpus.items() if not kind or name in ("", kind))


def _node_count(names: str) -> int:
    """Count the nodes in a list such as `n[1-3,7],rack[1-2]gpu[01-04]`."""
    return sum(
        math.prod(len(parse_ranges(inner)) for inner in re.findall(r"\[(.*?)\]", name))
        for name in re.findall(r"(?:[^,\[]|\[.*?\])+", names)
    )


def parse(text: str, job: str, cpus: list[int]) -> list[Holding]:
    """Return a Holding for each node of `job` in the output of `scontrol --details show job`.

    `cpus` has the count for each node, if it is known. It is preferred to the listed CPU ids,
    because those include hardware threads that Slurm may not schedule.
    """
    own = (part for part in re.split(r"(?m)^(?=JobId=)", text) if part.startswith(f"JobId={job} "))
    rows = [row for row in _DETAIL.findall(next(own, "")) for _ in range(_node_count(row[0]))]
    if len(cpus) != len(rows):
        cpus = [len(parse_ranges(ids)) for _, ids, _ in rows]
    return [
        Holding(
            names,
            count,
            cluster.gpus_in(gres),
            next(iter(re.findall(r"(?:^|,)(shard|mps)[:(]", gres)), None),
        )
        for (names, _, gres), count in zip(rows, cpus, strict=True)
    ]


@functools.cache
def of(job: str) -> list[Holding]:
    """Return what this process's job holds, or raise UnschedulableError if Slurm does not say."""
    reply = queue.ask("scontrol", "--details", "show", "job", job)
    if found := parse(reply.out, job, slurm_job.held_cpus()):
        return found
    reason = (
        f"Slurm does not say what job {job} holds: {reply.error or 'it lists no nodes'}. If that "
        "job has ended, leave its shell. target='local' runs on this machine without asking Slurm."
    )
    raise UnschedulableError({ALLOCATION: reason})
