"""What an agent knows about its node, and shares with each gang of ranks that it starts."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import dataclass, field

from ...lifecycle.markers import ABORT, NOTICE
from ...machine import processes, slurm_job
from ...machine.signals import Events
from ...store.folder import Attempt, Launch
from ...store.schema import Failure
from ..rank.rank_variables import Master
from .usage import Meter


@dataclass
class Node:
    """The state of one node that lasts for as long as its agent."""

    launch: Launch
    attempt: Attempt
    index: int
    events: Events
    meter: Meter
    guard: int
    """The process that started this agent."""
    master: Master = field(default_factory=lambda: Master("", 0))
    port: socket.socket | None = None
    """On the first node, the socket that holds the master's port."""
    fresh: bool = False
    """Whether ranks get fresh interpreters."""
    secrets: dict[str, str] = field(default_factory=dict)

    @property
    def on_slurm(self) -> bool:
        return slurm_job.in_step() and self.launch.job.kind.in_scheduler

    @property
    def alone(self) -> bool:
        """Whether each of the job's nodes is a machine of its own, as opposed to rehearsed."""
        return self.on_slurm or self.launch.job.kind.locks_devices

    def cpus(self) -> int:
        """Return how many of the machine's CPUs this node may use."""
        platform = self.launch.job.platform
        if platform.n_cpus_per_node:
            return platform.n_cpus_per_node
        if self.on_slurm:
            return min(processes.cpu_count(), slurm_job.cpus_here() or sys.maxsize)
        sharing = (1 if self.alone else platform.n_nodes) * self.launch.size()
        return max(1, processes.cpu_count() // sharing)

    def abandoned(self) -> Failure | None:
        """Return a failure if this agent's guard has died or, outside Slurm, it is told to end."""
        host = processes.host()
        if os.getppid() != self.guard:
            return Failure(
                "killed", f"The process that guards the job on {host} was killed.", host=host
            )
        if self.events.terminations and not self.on_slurm:
            return Failure(
                "killed", f"The agent on {host} was told to end.", host=host, exit_code=143
            )
        return None

    def called_off(self, names: list[str]) -> bool:
        """Whether another process has ended the attempt, whose folder holds `names`."""
        left = self.launch.names()
        return ABORT in names or "end.json" in left or not left

    def on_notice(self, names: list[str]) -> bool:
        """Whether the notice is among the attempt's `names`, or a signal to end has come."""
        return NOTICE in names or bool(self.events.terminations)
