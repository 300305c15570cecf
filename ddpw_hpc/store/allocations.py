"""The records of a held allocation: what its nodes offer, and its queue of runs.

Each run, or worker of a sweep, draws a numbered ticket. Only the holder of the lowest ticket that
still waits may take resources. So one process chooses at a time, and no lock is needed.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from ..spec.errors import JobNotFoundError, did_you_mean
from . import records
from .folder import Folder, JobFolder, Launch, numbered
from .home import Home
from .schema import Process

ACTIVITY = "activity.json"


@dataclass(frozen=True)
class Seat:
    """A node of an allocation, as in `offer-K.json`, or the part of it that one run has."""

    node: int
    host: str
    """Slurm's name for the node, if it has one."""
    cpus: int
    gpus: list[str]
    """The GPUs, as CUDA_VISIBLE_DEVICES names them."""
    address: str
    """The name of the socket at which the node hands out warm agents."""
    gpu_order: str | None = None
    has_gpus: bool = False
    """Whether the whole node has any."""


@dataclass(frozen=True)
class Activity:
    """`activity.json`: since when an allocation has had nothing to do, or None while it is used."""

    idle_since: float | None


@dataclass(frozen=True)
class Ticket:
    """`ticket-N.json`: a place in the queue. Its owner keeps the file's date fresh."""

    job: str
    owner: Process = field(metadata={"record": Process})


@dataclass(frozen=True)
class Grant:
    """`grant-N.json`: what a ticket has taken."""

    seats: list[Seat] = field(metadata={"record": Seat})
    owns_cpus: bool = True
    """Whether the CPUs are taken, as opposed to being the share that comes with the GPUs."""


@dataclass(frozen=True)
class Queue(Folder):
    """The folder of an allocation's tickets."""

    @staticmethod
    def of(allocation: Launch) -> Queue:
        return Queue(allocation.path / ".queue")

    def file(self, number: int) -> Path:
        return self.path / f"ticket-{number}.json"

    def drawn(self) -> list[int]:
        return numbered(self.names(), "ticket", ".json")

    def open(self) -> list[int]:
        """Return the tickets that have not been handed back."""
        return sorted({*self.drawn()} - {*numbered(self.names(), "back")})

    def draw(self, ticket: Ticket) -> int:
        records.make_folder(self.path)
        number = max(self.listed(fresh=True).drawn(), default=-1) + 1
        while not records.write_once(self.file(number), ticket):
            number += 1
        return number

    def ticket(self, number: int) -> Ticket | None:
        return self.read(self.file(number).name, Ticket)

    def grant(self, number: int) -> Grant | None:
        return self.read(f"grant-{number}.json", Grant)

    def take(self, number: int, grant: Grant) -> None:
        records.write(self.path / f"grant-{number}.json", grant)

    def hand_back(self, number: int) -> None:
        records.mark(self.path / f"back-{number}")


def holder_of(job: JobFolder) -> JobFolder:
    """Return the allocation that a job runs in."""
    return JobFolder(job.path.parent / str(job.platform.allocation))


def name(home: Home, allocation: JobFolder) -> None:
    """Make an allocation the one that its name stands for."""
    path = home.area("allocations") / quote(allocation.manifest.name, safe="")
    records.write_with(path, lambda file: file.write(allocation.id.encode()))


def find(home: Home, key: str) -> JobFolder:
    """Return the allocation with this name or id."""
    folder, job_id = home.path / "allocations", key
    if (file := quote(key, safe="")) in (names := records.names_in(folder, fresh=True)):
        job_id = os.fsdecode(records.read_bytes(folder / file))
    with suppress(JobNotFoundError):
        if (job := home.find(job_id)).manifest.terms:
            return job
    hint = did_you_mean(key, names) or " `ddpw allocate` makes one, and `ddpw ls` lists them."
    raise JobNotFoundError(f"There is no held allocation {key!r}.{hint}")
