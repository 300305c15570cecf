"""What a task learns about its job, through the variables that the real submitit also reads."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass

from .paths import JobPaths

_HOSTS = "SUBMITIT_DDPW_HOSTS"
_VARIABLES = {
    "job_id": ("SLURM_JOB_ID", "SUBMITIT_LOCAL_JOB_ID"),
    "num_tasks": ("SLURM_NTASKS", "SUBMITIT_LOCAL_NTASKS"),
    "num_nodes": ("SLURM_JOB_NUM_NODES", "SUBMITIT_LOCAL_JOB_NUM_NODES"),
    "node": ("SLURM_NODEID", "SUBMITIT_LOCAL_NODEID"),
    "global_rank": ("SLURM_PROCID", "SUBMITIT_LOCAL_GLOBALID"),
    "local_rank": ("SLURM_LOCALID", "SUBMITIT_LOCAL_LOCALID"),
}
"""The variable for each fact, under Slurm and on this machine."""


@dataclass(frozen=True)
class Position:
    """One task's place in its job."""

    job_id: str
    rank: int = 0
    tasks: int = 1
    hosts: tuple[str, ...] = ()


def variables(cluster: str, folder: str, position: Position) -> dict[str, str]:
    """Return the variables that describe a task, beyond those that every rank on Slurm has."""
    found = {"SUBMITIT_EXECUTOR": cluster, "SUBMITIT_FOLDER": folder}
    found[_HOSTS] = ",".join(position.hosts)
    if cluster == "debug":
        return found | {"SUBMITIT_DEBUG_JOB_ID": position.job_id}
    if cluster == "slurm":
        # Slurm's own values name the allocation, which runs one job of the array after another.
        array, _, index = position.job_id.partition("_")
        return (
            found | {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index} if index else found
        )
    facts = (position.job_id, position.tasks, 1, 0, position.rank, position.rank)
    return found | {n[1]: str(fact) for n, fact in zip(_VARIABLES.values(), facts, strict=True)}


class JobEnvironment:
    """The job and the task that this process belongs to."""

    def __init__(self) -> None:
        self.cluster = os.environ.get("SUBMITIT_EXECUTOR", "")
        if _HOSTS not in os.environ or not self.cluster:
            raise RuntimeError(
                "JobEnvironment() works only in a task that an executor of "
                "ddpw_hpc.integrations.submitit has started. In other jobs, use context()."
            )

    def name(self) -> str:
        return self.cluster

    def activated(self) -> bool:
        return os.environ.get("SUBMITIT_EXECUTOR") == self.cluster

    def _number(self, fact: str, default: int) -> int:
        if self.cluster == "debug":
            return default
        return int(os.environ.get(_VARIABLES[fact][self.cluster != "slurm"], default))

    @property
    def raw_job_id(self) -> str:
        """On Slurm, the id of the allocation, which the jobs of an array may share."""
        if self.cluster == "debug":
            return os.environ["SUBMITIT_DEBUG_JOB_ID"]
        return os.environ[_VARIABLES["job_id"][self.cluster != "slurm"]]

    @property
    def array_job_id(self) -> str | None:
        return os.environ.get("SLURM_ARRAY_JOB_ID") if self.cluster == "slurm" else None

    @property
    def array_task_id(self) -> str | None:
        return os.environ.get("SLURM_ARRAY_TASK_ID") if self.cluster == "slurm" else None

    @property
    def job_id(self) -> str:
        """The id that the caller sees as `job.job_id`."""
        return f"{self.array_job_id}_{self.array_task_id}" if self.array_job_id else self.raw_job_id

    @property
    def hostname(self) -> str:
        return socket.gethostname()

    @property
    def hostnames(self) -> list[str]:
        return (os.environ[_HOSTS] or self.hostname).split(",")

    @property
    def num_tasks(self) -> int:
        return self._number("num_tasks", 1)

    @property
    def num_nodes(self) -> int:
        return self._number("num_nodes", 1)

    @property
    def node(self) -> int:
        return self._number("node", 0)

    @property
    def global_rank(self) -> int:
        return self._number("global_rank", 0)

    @property
    def local_rank(self) -> int:
        return self._number("local_rank", 0)

    @property
    def paths(self) -> JobPaths:
        return JobPaths(os.environ["SUBMITIT_FOLDER"], self.job_id, self.global_rank)

    def __repr__(self) -> str:
        return (
            f"JobEnvironment(job_id={self.job_id}, hostname={self.hostname}, "
            f"local_rank={self.local_rank}({self.num_tasks // self.num_nodes}), "
            f"node={self.node}({self.num_nodes}), "
            f"global_rank={self.global_rank}({self.num_tasks}))"
        )
