"""The ledger: one folder for each lease, written before the box is ordered and kept afterwards."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..spec.address import Address
from ..spec.credential import Credential
from ..spec.errors import StoreError
from . import records
from .folder import Folder, JobFolder, Launch, launch_at
from .home import Home
from .schema import Process

LEASES = "leases"


@dataclass(frozen=True)
class Intent:
    """`lease.json`: the order for a box. Once it is written, a box of that name may exist."""

    created: float
    credential: Credential = field(metadata={"record": Credential})
    owner: Process = field(metadata={"record": Process})
    job: str
    need: dict[str, Any]
    offer: dict[str, Any]
    provisioning: dict[str, Any]


@dataclass(frozen=True)
class Grant:
    """`box.json`: the provider has created the box."""

    id: str
    rate: float | None = None
    addresses: list[Address] = field(default_factory=list, metadata={"record": Address})
    """The address of each node, once the nodes have answered."""


@dataclass(frozen=True)
class Use:
    """`use.json`: what the box is being used for."""

    launch: str | None
    """The folder of its launch, or None while the box waits for its owner's next job."""
    since: float
    stop_at: float | None = None
    """When its job is stopped, to leave time for fetching."""
    ends_at: float | None = None
    """When the box's time is up, unless its files are being fetched."""
    why_stop: str = ""
    detached: bool = False
    limit_at: float | None = None
    """When the box is deleted even in the middle of a fetch."""

    @property
    def limit(self) -> float:
        return self.limit_at or self.ends_at or 0

    def for_next(self, launch: str | None) -> Use:
        """Return the record for the box's next use, which has the same deadlines."""
        return Use(launch, time.time(), ends_at=self.ends_at, limit_at=self.limit_at)


@dataclass(frozen=True)
class Twin:
    """`twin-K.json`: a repeated order has created a second box, which existed until then."""

    id: str
    until: float


@dataclass(frozen=True)
class Parting:
    """`release.json`: the box is to be deleted. `end.json`: it is confirmed to be gone."""

    why: str
    time: float = field(default_factory=time.time)
    problem: str = ""
    is_estimate: bool = False
    """Whether the box was found gone, so that `time` is only the latest at which it has ended."""


@dataclass(frozen=True)
class Lease(Folder):
    """The folder of one lease in the ledger."""

    @property
    def name(self) -> str:
        """The lease's name, which is also the name of its box."""
        return self.path.name

    @property
    def key(self) -> Path:
        return self.path / "key"

    @property
    def known_hosts(self) -> Path:
        return self.path / "known_hosts"

    @property
    def pulse(self) -> Path:
        """The file that the lease's owner touches to show that it is alive.

        Callers on other machines that share the ledger read its time.
        """
        return self.path / "pulse"

    @property
    def doubt(self) -> Path:
        """The file that says that an order may have created a box that we have not heard of.

        It is touched before each create call, and removed if the first call is answered.
        """
        return self.path / "doubt"

    @cached_property
    def intent(self) -> Intent:
        if (record := self.read("lease.json", Intent)) is None:
            raise StoreError(f"The lease {self.path} is damaged: lease.json is missing.")
        return record

    def grant(self) -> Grant | None:
        return self.read("box.json", Grant)

    def use(self) -> Use:
        return self.read("use.json", Use) or Use(None, self.intent.created)

    def launch(self) -> Launch | None:
        path = self.use().launch
        return launch_at(path) if path and os.path.isdir(path) else None

    def releasing(self) -> Parting | None:
        return self.read("release.json", Parting)

    def closed(self) -> Parting | None:
        return self.read("end.json", Parting)

    def write(self, name: str, record: object) -> None:
        records.write(self.path / f"{name}.json", record)

    def rate(self) -> float | None:
        """Return the dollars per hour that the provider has reported, or else the quoted price."""
        grant = self.grant()
        return grant.rate if grant and grant.rate is not None else self.intent.offer["price"]

    def seconds(self) -> float:
        """Return the time from the order to the confirmed deletion, or to the present.

        It is 0 for a closed lease that never had a box.
        """
        end = self.closed()
        if end and not self.grant():
            return 0
        return max(0.0, (end.time if end else time.time()) - self.intent.created)

    def twins(self) -> list[Twin]:
        return list(self.by_node("twin", Twin).values())

    def cost(self) -> float | None:
        """Return the dollars for the box, and for any twin as if it had come with the order."""
        rate, extra = self.rate(), sum(twin.until - self.intent.created for twin in self.twins())
        return None if rate is None else rate * (self.seconds() + extra) / 3600

    def is_estimated(self) -> bool:
        """Whether the cost is an upper bound, because nobody saw a box begin or end."""
        end = self.closed()
        return bool((end and end.is_estimate) or self.twins())


@dataclass(frozen=True)
class Rented:
    """`leases.json`, in a launch: the names of all leases that were taken for it."""

    names: list[str]


def home_of(launch: Launch) -> Home:
    return Home(launch.job.path.parent.parent)


def leases(home: Home, *, only_open: bool = False) -> list[Lease]:
    folder = home.path / LEASES
    found = (Lease(folder / name) for name in sorted(records.names_in(folder)))
    listed = ((lease, lease.names()) for lease in found)
    return [
        lease
        for lease, names in listed
        if "lease.json" in names and not (only_open and "end.json" in names)
    ]


def leases_of(launch: Launch) -> list[Lease]:
    """Return a launch's leases, except any that was never committed and so never ordered."""
    record, folder = launch.read("leases.json", Rented), home_of(launch).path / LEASES
    named = (Lease(folder / name) for name in (record.names if record else ()))
    return [lease for lease in named if "lease.json" in lease.names()]


def leases_of_job(job: JobFolder) -> list[Lease]:
    return list(dict.fromkeys(lease for launch in job.launches() for lease in leases_of(launch)))


def assign(lease: Lease, launch: Launch, before: Use) -> None:
    """Record, in both the lease and the launch, that the lease's box is for this launch."""
    lease.write("use", before.for_next(str(launch.path)))
    names = [*(other.name for other in leases_of(launch)), lease.name]
    records.write(launch.path / "leases.json", Rented(names))


def commit(lease: Lease, intent: Intent) -> None:
    """Write `lease.json` and sync it and its folders, so that a power cut cannot lose a lease."""
    records.write_once(lease.path / "lease.json", intent, durable=True)
    for folder in (lease.path, *lease.path.parents[:2]):
        with records.writing(folder):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
