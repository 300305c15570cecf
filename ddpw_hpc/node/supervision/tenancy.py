"""A supervisor's dealings with the held allocation that its job runs in."""

from __future__ import annotations

import dataclasses
import json
import os
import time
from contextlib import suppress

from ...lifecycle import tickets, verdict
from ...lifecycle.markers import NOTICE
from ...machine import processes, slurm_commands
from ...spec.errors import StoreError
from ...store import allocations
from ...store.allocations import Grant, Queue, Seat, Ticket
from ...store.folder import Launch
from ...store.schema import Begin, End, Failure

_LOOK_EVERY = 2.0
_OWN_FAULTS = ("exception", "exit", "result", "hang", "memory", "setup")
_HOW = {
    "timeout": "reached its time limit",
    "preempted": "was preempted",
    "cancelled": "was released",
    "completed": "was released, because it was idle",
}


class Tenancy:
    """One run's ticket, from its wait for resources until it hands them back."""

    def __init__(self, launch: Launch) -> None:
        self._job, self._platform = launch.job, launch.job.platform
        self._holder = allocations.holder_of(launch.job).current()
        self._queue = Queue.of(self._holder)
        self._census = tickets.Census(self._queue)
        self._number: int | None = None
        self._next_look, self._next_pulse = 0.0, 0.0
        self._offers: list[Seat] = []
        self.grant: Grant | None = None
        self.why = ""
        """What the run waits for."""

    def take(self) -> End | None:
        """Try to get the run's `grant`. Return the run's end if it can never have one."""
        name, nodes = self._holder.job.manifest.name, self._holder.job.platform.n_nodes
        if self._number is None:
            self._number = self._queue.draw(Ticket(self._job.id, processes.identify(os.getpid())))
        if len(self._offers) < nodes:
            attempt = self._holder.listed(fresh=True).last_attempt()
            self._offers = [*attempt.by_node("offer", Seat).values()] if attempt else []
        if len(self._offers) < nodes:
            self.why = f"It waits for the allocation {name} to start."
            return None
        cpus = sorted(offer.cpus for offer in self._offers)[-min(self._platform.n_nodes, nodes)]
        if why := tickets.misfit(self._platform, nodes, len(self._offers[0].gpus), cpus):
            return End("failed", Failure("start", f"It cannot run in {name}: {why}"))
        listed = self._queue.listed(fresh=True)
        # A cache may not show every lower ticket yet, and one that is unseen may hold resources.
        unseen = {*range(self._number)} - {*listed.drawn()}
        before = {n: listed.grant(n) for n in self._census.living(listed) if n < self._number}
        if not unseen and all(before.values()):
            self.grant = tickets.choose(
                self._platform, self._offers, [*filter(None, before.values())]
            )
        if self.grant:
            self._queue.take(self._number, self.grant)
        ahead = dict.fromkeys(ticket.job for n in before if (ticket := listed.ticket(n)))
        self.why = f"It waits for room in the allocation {name}, after job {', '.join(ahead)}."
        return None

    def tend(self) -> End | None:
        """Keep the ticket alive. Return the run's end if the allocation is over."""
        now = time.monotonic()
        if self._number is not None and now >= self._next_pulse:
            self._next_pulse = now + tickets.PULSE_EVERY
            tickets.pulse(self._queue, self._number)
        if now < self._next_look:
            return None
        self._next_look = now + _LOOK_EVERY
        return self._cut_off(end.reason) if (end := self._holder.end()) else None

    def leave(self) -> None:
        if self._number is not None:
            with suppress(StoreError):  # The next run finds that this process has ended.
                self._queue.hand_back(self._number)

    def begin(self) -> Begin:
        """Return the allocation's own record of its start, with the hosts that this run has."""
        attempt = self._holder.last_attempt()
        begin = attempt and attempt.begin()
        assert begin and self.grant
        return dataclasses.replace(begin, hosts=[seat.host for seat in self.grant.seats])

    def variables(self) -> dict[str, str]:
        """Return the variable that tells the agents which seats the run has."""
        assert self.grant
        return {"DDPW_SEATS": json.dumps([dataclasses.asdict(seat) for seat in self.grant.seats])}

    def amend(self, end: End) -> End:
        """Blame the allocation for an attempt's end, if the allocation is ending too."""
        is_own = end.reason == "completed" or (end.failure and end.failure.kind in _OWN_FAULTS)
        return end if is_own else self.ending() or end

    def ending(self) -> End | None:
        """Return the end of a run that the allocation cuts off, or None if that goes on."""
        if end := self._holder.listed(fresh=True).end():
            return self._cut_off(end.reason)
        attempt = self._holder.last_attempt()
        if not attempt:
            return None
        attempt = attempt.listed(fresh=True)
        if cause := attempt.interruption():
            return self._cut_off(verdict.ending(cause).reason)
        standing = slurm_commands.standing() if self._job.kind.in_scheduler else None
        if standing and standing.cause:
            return self._cut_off(standing.cause)
        return self._cut_off("timeout") if NOTICE in attempt.names() else None

    def _cut_off(self, reason: str) -> End:
        own, holder = self._job.id, self._holder.job
        how = _HOW.get(reason, f"was lost, as `ddpw status {holder.id}` explains")
        kind = {"completed": "cancelled"}.get(reason, reason if reason in _HOW else "lost")
        message = f"The run was cut off, because its allocation {holder.manifest.name} {how}."
        note = f"`ddpw retry {own} --allocation NAME` continues it in another."
        return dataclasses.replace(verdict.ending(Failure(kind, message)), note=note)
