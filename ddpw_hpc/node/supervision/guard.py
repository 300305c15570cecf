"""The guard: the agents' small parent, which outlives whatever kills them.

Guard and agent both adopt orphans, and each ends all that is left when the other dies. The guard
also watches the time limit, so that the agent never waits for a scheduler.
"""

from __future__ import annotations

import dataclasses
import math
import signal
import time

from ...lifecycle import attempts
from ...lifecycle.failures import with_memory_kills
from ...lifecycle.markers import (
    ABORT,
    DISK_FULL,
    NOTICE,
    is_being_decided,
    is_called_off,
    notice_period,
)
from ...machine import processes
from ...machine.exits import EXIT_DISK_FULL, status_for
from ...machine.memory import Kills
from ...machine.signals import NUDGE, Events
from ...spec.errors import StoreError
from ...store.folder import Attempt, Launch
from ...store.outages import OutageError
from ...store.schema import Done, Failure
from ..common import stop_board

_AGENT_GRACE = 8.0
LOOK_EVERY = 5.0
"""The seconds between two looks at the job folder by a process above the agent."""


class Guard:
    """The watch over one attempt's agents, which gives the notice and ends agents that linger."""

    def __init__(self, launch: Launch, attempt: Attempt, events: Events) -> None:
        self.launch, self.events = launch, events
        self.agents: dict[int, int] = {}
        """The node of each agent that is still running, by process id."""
        self.kills = Kills(None)
        self._next_look = time.time() + LOOK_EVERY
        self._abort_at = math.inf
        self._has_aborted = False
        self._turn_to(attempt)

    def _turn_to(self, attempt: Attempt) -> None:
        begin = attempt.begin()
        self._attempt, self._noticed, self._kill_at = attempt, False, math.inf
        self.deadline = (begin and begin.deadline) or math.inf
        length = self.deadline - (begin.time if begin else 0)
        self.notice = notice_period(self.launch.job.platform.stop_notice, length)
        if self._has_aborted:  # The abort went to the attempt before.
            self.abort_in(0)

    def catch_up(self) -> Attempt:
        """Return the agents' attempt, after following any restart that they have made in place."""
        if (latest := attempts.in_force(self.launch, self._attempt)) != self._attempt:
            self._turn_to(latest)
        return self._attempt

    @property
    def attempt(self) -> Attempt:
        return self.catch_up()

    def tick(self) -> None:
        """Do what is particular to a target. `watch` calls this at least five times a second."""

    def look(self) -> None:
        """Look at the job folder. An agent that is stuck cannot see the abort by itself."""
        if is_called_off(names := self.attempt.names()) and not is_being_decided(names):
            self._kill_at = min(self._kill_at, time.time() + _AGENT_GRACE)

    def watch(self) -> int:
        """Watch until the last agent has ended. Return 0 if each one's end is on record."""
        status, nodes = 0, list(self.agents.values())
        while self.agents:
            self.events.wait(0.2)
            try:
                self.tick()
                self._keep_time()
            except OutageError:
                self.kill_agents()
            except StoreError:
                pass  # A full disk must not end the watch.
            for pid, code in processes.reap()[0].items():
                if pid in self.agents:
                    status = self._ended(pid, code) or status
        processes.end_descendants()
        if self.launch.job.platform.engine == "ray":
            from ..common import ray_setup

            for node in nodes:
                ray_setup.remove(self.attempt, node)
        return status

    def _keep_time(self) -> None:
        """Give the notice, write the abort or kill the agents, whichever is due."""
        now = time.time()
        if now >= self._next_look:
            self._next_look = now + LOOK_EVERY
            self.look()
        if now >= self._kill_at or (now >= self.deadline - self.notice and not self._noticed):
            self.catch_up()
        if now >= self._kill_at:
            self.kill_agents()
        if now >= self.deadline - self.notice:
            self.give_notice()
        if now >= self._abort_at:
            self._tell(ABORT)
            self._abort_at, self._kill_at = math.inf, min(self._kill_at, now + _AGENT_GRACE)
            self._has_aborted = True

    def _tell(self, marker: str) -> None:
        self.attempt.mark(marker)
        for pid in self.agents:
            processes.send(pid, NUDGE)

    def give_notice(self) -> None:
        if not self._noticed:
            self._tell(NOTICE)
            self._noticed = True

    def abort_in(self, seconds: float) -> None:
        self._abort_at = min(self._abort_at, time.time() + seconds)

    def kill_agents(self) -> None:
        for pid in self.agents:
            processes.send(pid, signal.SIGKILL)

    def interrupt(self, cause: Failure) -> None:
        """Record why the attempt is being ended from outside."""
        first = self.attempt.interruption() or cause
        self.attempt.write("interruption", dataclasses.replace(cause, time=first.time))

    def _ended(self, pid: int, code: int) -> int:
        """Handle an agent's exit, and abort the attempt unless the agent finished properly.

        Return 0 if the node's end is on record, and otherwise the status to exit with.
        """
        index = self.agents.pop(pid)
        try:
            has_record = f"done-{index}.json" in self.attempt.names()
            if code == 0 and has_record:
                return 0
            stop_board.remove_boards_of(pid)
            self.abort_in(0)
            if code == EXIT_DISK_FULL:
                self.attempt.mark(DISK_FULL)
            self.attempt.mark(ABORT)
            if code >= 0:  # The agent could not start, or has said why in the batch log.
                return code or 1
            if not has_record:
                self.attempt.write(f"done-{index}", self._in_place_of_agent(-code))
        except StoreError as error:
            stop_board.remove_boards_of(pid)
            return code if code > 0 else status_for(error)
        return 0

    def _in_place_of_agent(self, killed_by: int) -> Done:
        """Return the record of a node whose agent was killed."""
        host, signals = processes.host(), self.events.terminations
        self.kills.look()
        message = f"The agent on {host} was killed by {processes.signal_name(killed_by)}."
        failure = Failure("killed", message, host=host, exit_code=128 + killed_by)
        is_ours = time.time() >= self._kill_at
        return Done(
            host,
            [] if is_ours else [with_memory_kills(failure, self.kills)],
            stopped=True,
            signalled_at=signals[0] if signals else None,
            memory_kills=self.kills.count,
        )
