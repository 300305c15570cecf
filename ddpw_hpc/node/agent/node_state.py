"""What an agent knows about its node, and shares with each gang of ranks that it starts."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import dataclass, field
from typing import Any

from ...lifecycle.markers import NOTICE
from ...machine import processes, slurm_job
from ...machine.memory import Cgroup, step_cgroup
from ...machine.signals import Events
from ...spec.platform import device_type
from ...store import growth
from ...store.folder import Attempt, Launch
from ...store.schema import Begin, Done, Failure
from ..common.signal_relay import Receiver
from ..rank.rank_variables import Master
from .door import Door
from .usage import Meter


@dataclass
class Node:
    """The state of one node that lasts for as long as its agent."""

    launch: Launch
    attempt: Attempt
    index: int
    begin: Begin | None
    events: Events
    relay: Receiver
    cgroup: Cgroup | None
    meter: Meter
    guard: int
    """The process that started this agent."""
    master: Master = field(default_factory=lambda: Master("", 0))
    port: socket.socket | None = None
    """On the first node, the socket that holds the master's port."""
    fresh: bool = False
    """Whether ranks get fresh interpreters."""
    secrets: dict[str, str] = field(default_factory=dict)
    bindings: list[frozenset[int]] = field(default_factory=list)
    """The CPUs of each local rank, if the job sets `bind_cpus`."""
    door: Door | None = None
    has_ranks: bool = False
    """Whether the attempt has come as far as its ranks."""

    @classmethod
    def here(
        cls, launch: Launch, attempt: Attempt, index: int, events: Events, pipe: int | None
    ) -> Node:
        """Describe this process's node. Under Slurm, the guard relays signals through `pipe`."""
        guard, relay, begin = os.getppid(), Receiver(events, pipe), attempt.begin()
        cgroup = None if pipe is None else step_cgroup()
        on_gpus, by_rss = device_type(launch.job.platform) == "cuda", begin and begin.limits_rss
        own = None if launch.job.kind.held else cgroup  # Warm agents share their allocation's.
        meter = Meter(attempt, index, own, on_gpus=on_gpus, by_rss=bool(by_rss))
        return cls(launch, attempt, index, begin, events, relay, cgroup, meter, guard)

    def go_on_to(self, attempt: Attempt) -> None:
        """Turn to an attempt that follows in place."""
        self.attempt, self.begin, self.has_ranks = attempt, attempt.begin(), False
        self.meter = self.meter.anew(attempt)
        if self.port:
            self.port.close()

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
        sharing = (1 if self.alone else platform.n_nodes) * growth.workers_at_once(self.launch)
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

    def done(self, **fields: Any) -> Done:
        """Return the record of this node's end, with these fields and its signals filled in."""
        first = min(self.events.terminations, default=None)
        return Done(processes.host(), signalled=first is not None, signalled_at=first, **fields)

    def on_notice(self, names: list[str]) -> bool:
        """Whether the notice is among the attempt's `names`, or a signal to end has come."""
        return NOTICE in names or bool(self.events.terminations)
