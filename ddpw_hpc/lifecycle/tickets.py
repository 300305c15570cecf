"""Which tickets of a held allocation still count, and what the next one can take."""

from __future__ import annotations

import dataclasses
import os
import time

from ..machine import processes
from ..spec.messages import plural
from ..spec.platform import Platform
from ..store import records
from ..store.allocations import Grant, Queue, Seat

PULSE_EVERY = 20.0
_SILENT_FOR = 420.0
"""A ticket that is not dated for this long is given up. That outlasts a file server's outage."""


class Census:
    """A count of a queue's open tickets, which hands back those whose owners have died."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._pulses: dict[int, tuple[float, float]] = {}
        """Each ticket's date, and when we first saw that. Only our own clock is trusted."""

    def living(self, listed: Queue) -> list[int]:
        found = []
        for number in listed.open():
            if self._is_alive(listed, number):
                found.append(number)
            else:
                self._queue.hand_back(number)
        return found

    def _is_alive(self, listed: Queue, number: int) -> bool:
        now, (date, seen) = time.monotonic(), self._pulses.get(number, (0.0, 0.0))
        if (ticket := listed.ticket(number)) and ticket.owner.host == processes.host():
            return processes.is_alive(ticket.owner)
        if not date or now - seen > _SILENT_FOR:
            if (latest := os.stat(listed.file(number)).st_mtime) == date:
                return False
            self._pulses[number] = latest, now
        return True


def pulse(queue: Queue, number: int) -> None:
    records.refresh(queue.file(number))


def misfit(platform: Platform, nodes: int, gpus: int, cpus: int | None) -> str | None:
    """Return why a run can never fit into an allocation of this size, or None if it can."""
    for field, noun, wanted, held in (
        ("n_nodes", "node", platform.n_nodes, nodes),
        ("n_gpus_per_node", "GPU", platform.n_gpus_per_node, gpus),
        ("n_cpus_per_node", "CPU", platform.n_cpus_per_node or 0, cpus),
    ):
        if held is not None and wanted > held:
            return (
                f"{field} asks for {plural(wanted, noun)}, and the allocation holds {held}. Ask "
                "for less, or allocate more."
            )
    return None


def choose(platform: Platform, offers: list[Seat], taken: list[Grant]) -> Grant | None:
    """Return what a run gets beside the grants that are `taken`, or None if it has to wait.

    Without a number of CPUs, a run on GPUs gets their share of the node, and any other gets all.
    """
    wanted, seats = platform.n_gpus_per_node, []
    owns_cpus = bool(platform.n_cpus_per_node or not wanted)
    for offer in offers:
        others = [(g, seat) for g in taken for seat in g.seats if seat.node == offer.node]
        gpus = [gpu for gpu in offer.gpus if not any(gpu in seat.gpus for _, seat in others)]
        free = offer.cpus - sum(seat.cpus for grant, seat in others if grant.owns_cpus)
        share = max(offer.cpus * wanted // len(offer.gpus), 1) if wanted else offer.cpus
        cpus = platform.n_cpus_per_node or share
        if len(gpus) >= wanted and (cpus <= free or not owns_cpus):
            seats.append(dataclasses.replace(offer, cpus=cpus, gpus=gpus[:wanted]))
    return Grant(seats[: platform.n_nodes], owns_cpus) if len(seats) >= platform.n_nodes else None
