"""Reading what slurmstepd and srun write into a job's batch log.

The log says why Slurm ended a job even on a cluster that has no accounting.
"""

from __future__ import annotations

import re

# Without cgroups, Slurm itself ends a job that is over its limit, and this is the only trace.
_OVER_LIMIT = re.compile(r"exceeded (job )?memory limit", re.IGNORECASE)
# With cgroups, the kernel kills some process, and the job may well go on.
_OOM_KILL = re.compile(r"oom[-_]kill|: Out Of Memory", re.IGNORECASE)
_MEMORY_FIGURES = re.compile(r"exceeded memory limit \((\d+) > (\d+)\)")
_ENDED_BY_SLURM = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+(.*?) ?\*\*\*")
_EXITED = re.compile(r"srun: error: (\S+): tasks? \S+: Exited with exit code")
_LOST_NODE = re.compile(r"Node failure on (\S+)")
_CAUSES = {"TIME LIMIT": "timeout", "PREEMPT": "preempted", "REQUEUE": "requeued"}


def cause(log: str) -> str | None:
    """Return why Slurm ended the job, as the kind of a Failure, or None if the log does not say."""
    ended = _ENDED_BY_SLURM.search(log)
    if not ended:
        return "lost" if lost_node(log) else None
    said = ended[1].upper()
    if "NODE FAILURE" in said:
        return "lost"
    return next((kind for words, kind in _CAUSES.items() if words in said), "cancelled")


def lost_node(log: str) -> str:
    """Return the name of the node that srun reported as failed, or empty text."""
    found = _LOST_NODE.search(log)
    return found[1] if found else ""


def failed_nodes(log: str) -> list[str]:
    """Return the nodes whose task exited with an error, as opposed to being ended by srun."""
    return _EXITED.findall(log)


def over_memory_limit(log: str) -> str:
    """Return the line in which Slurm ends a job for its use of memory, or empty text."""
    return next((line for line in log.splitlines() if _OVER_LIMIT.search(line)), "")


def memory_kill(log: str) -> str:
    """Return the line that says that the kernel has killed a process, or empty text."""
    return next((line for line in log.splitlines() if _OOM_KILL.search(line)), "")


def memory_figures(line: str) -> tuple[int, int] | None:
    """Return the bytes that were used and those that were allowed, if the line gives them."""
    found = _MEMORY_FIGURES.search(line)
    return (int(found[1]), int(found[2])) if found else None
