"""The guard that srun starts on each node, which knows what Slurm's signals mean."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable

from ...lifecycle import verdict
from ...lifecycle.markers import is_called_off
from ...machine import processes, slurm_commands, slurm_job
from ...machine.memory import Kills, step_cgroup
from ...machine.signals import Events
from ...store.folder import Attempt, Launch, Run, numbered
from ..common.lookout import Lookout
from ..common.signal_relay import Sender
from .guard import Guard

# How long the ranks may go on after Slurm's last SIGTERM. Its SIGKILL follows after KillWait, 30 s
# by default, and the rest of that time is needed for requeueing.
_LAST_CHANCE = 15.0


class _SlurmGuard(Guard):
    """A guard under Slurm. The first node's asks what each signal means, and tells the others."""

    def __init__(self, launch: Launch, run: Run, attempt: Attempt, leads: bool) -> None:
        self._leads, self._handled, self._confirmed = leads, 0, 0.0
        super().__init__(launch, attempt, Events())
        self.relay, self.kills = Sender(self.events), Kills(step_cgroup())
        self._run = run

    def _turn_to(self, attempt: Attempt) -> None:
        super()._turn_to(attempt)
        if not self._leads:
            self.deadline = float("inf")

    def tick(self) -> None:
        self.kills.look()
        if time.time() >= self.deadline - self.notice and self._confirmed != self.deadline:
            self.catch_up()
            self._confirm_deadline()
        if self._leads and (new := self.relay.times[self._handled :]):
            self._handled += len(new)
            self._on_signal(new[0])

    def look(self) -> None:
        super().look()
        if self.launch.end():  # A cancel does not always get through to Slurm.
            self.abort_in(0)

    def _confirm_deadline(self) -> None:
        """Ask Slurm for the deadline again, because an administrator may have extended it."""
        standing = slurm_commands.standing()
        if standing and standing.deadline and standing.deadline > self.deadline + 30:
            self.deadline = standing.deadline
        else:
            self._confirmed = self.deadline

    def _on_signal(self, when: float) -> None:
        """Find out why a signal came, record the cause, and abort if Slurm is ending the job."""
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
        if not cause:
            return
        if not standing or standing.state != "RUNNING":  # Otherwise the grace time has only begun.
            self.abort_in(_LAST_CHANCE if cause.kind in ("timeout", "preempted") else 0)
        self.interrupt(dataclasses.replace(cause, time=when))
        if not self.events.terminations:  # Some sites announce preemption with the user's signal.
            self.give_notice()

    def outstay_others(self) -> None:
        """Wait for the other nodes. After a memory kill, this one's exit makes srun end them."""
        lookout, nodes = Lookout(self.attempt), self.launch.job.platform.n_nodes
        while not self.events.terminations:
            names = lookout.names(waiting=True)
            if is_called_off(names) or len(numbered(names, "done", ".json")) == nodes:
                return
            self.events.wait(lookout.pause())


def guard_node(
    launch: Launch, run: Run, attempt: Attempt, serve: Callable[[int, Events, int], int]
) -> int:
    """Fork this node's agent, and guard it. Return the exit status.

    The agent calls `serve` with the node's number, its Events, and the pipe of the signal relay.
    Any status but 0 makes srun kill the other nodes.
    """
    index = slurm_job.task_index()
    guard = _SlurmGuard(launch, run, attempt, leads=index == 0)
    processes.adopt_orphans()

    def become_agent() -> int:
        events = Events()
        os.setpgid(0, 0)  # A signal to the guard's group reaches no rank, so it must not reach us.
        return serve(index, events, guard.relay.pipe)

    guard.agents[guard.events.run_forked(become_agent)] = index
    status = guard.watch()
    if guard.kills.count and not status:
        guard.outstay_others()
    # srun would wait for ever for a node that is stuck before its agent starts.
    arrived = numbered(guard.attempt.names(fresh=True), "node", ".json")
    return status or int(len(arrived) < launch.job.platform.n_nodes)
