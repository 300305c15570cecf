"""The guard that srun starts on each node, which knows what Slurm's signals mean."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from ...lifecycle import verdict
from ...machine import processes, slurm_commands, slurm_job
from ...machine.signals import Events
from ...store.folder import Attempt, Launch, Run
from .guard import Guard

# How long the ranks may go on after Slurm's last SIGTERM. Its SIGKILL follows after KillWait, 30 s
# by default, and the rest of that time is needed for requeueing.
_LAST_CHANCE = 15.0


class _SlurmGuard(Guard):
    """A guard under Slurm. The first node's asks what each signal means, and tells the others."""

    def __init__(
        self, launch: Launch, run: Run, attempt: Attempt, events: Events, leads: bool
    ) -> None:
        super().__init__(launch, attempt, events)
        self._run = run
        self._leads, self._handled, self._confirmed = leads, 0, 0.0
        if not leads:
            self.deadline = float("inf")

    def tick(self) -> None:
        if time.time() >= self.deadline - self.notice and self._confirmed != self.deadline:
            self._confirm_deadline()
        if self._leads and len(self.events.terminations) > self._handled:
            self._handled = len(self.events.terminations)
            self._on_termination()

    def _confirm_deadline(self) -> None:
        """Ask Slurm for the deadline again, because an administrator may have extended it."""
        standing = slurm_commands.standing()
        if standing and standing.deadline and standing.deadline > self.deadline + 30:
            self.deadline = standing.deadline
        else:
            self._confirmed = self.deadline

    def _on_termination(self) -> None:
        """Find out why a SIGTERM came, record the cause, and abort if Slurm is ending the job."""
        platform, standing, begin = (
            self.launch.job.platform,
            slurm_commands.standing(),
            self.attempt.begin(),
        )
        if standing:
            cause = verdict.interruption(standing.cause, platform) if standing.cause else None
        else:  # Inside a container there is no squeue.
            cause = verdict.logged_interruption(
                self._run.log_text(begin.log_offset if begin else 0), platform
            )
        if not cause:  # A plain warning: the agents give notice by themselves.
            return
        if not standing or standing.state != "RUNNING":  # Otherwise the grace time has only begun.
            self.abort_in(_LAST_CHANCE if cause.kind in ("timeout", "preempted") else 0)
        self.interrupt(dataclasses.replace(cause, time=self.events.terminations[0]))


def guard_node(launch: Launch, run: Run, attempt: Attempt, serve: Callable[[int], int]) -> int:
    """Fork this node's agent, which calls `serve` with the node's number, and guard it.

    Return the exit status. Any status but 0 makes srun kill the other nodes.
    """
    index, events = slurm_job.task_index(), Events()
    processes.adopt_orphans()
    pid = events.run_forked(lambda: serve(index))
    guard = _SlurmGuard(launch, run, attempt, events, leads=index == 0)
    guard.agents[pid] = index
    status = guard.watch()
    # srun would wait for ever for a node that is stuck before its agent starts.
    return status or int(len(attempt.arrivals()) < launch.job.platform.n_nodes)
