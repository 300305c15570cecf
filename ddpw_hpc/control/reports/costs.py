"""The ledger as plain data."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...spec.errors import StoreError
from ...spec.messages import plural, warn
from ...spec.units import show_dollars
from ...store import ledger
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.ledger import Lease
from ...targets.cloud import release, terms
from ...targets.cloud.teardown import bill


@dataclass(frozen=True)
class Row:
    """One box in the ledger, with its state and its cost."""

    name: str
    provider: str
    job: str
    gpus: str
    state: str
    """`starting`, `running`, `detached`, `idle`, `deleting`, `unconfirmed` or `deleted`."""
    created: float
    seconds: float
    rate: float | None
    cost: float | None
    note: str
    account: str
    is_estimate: bool
    """Whether `cost` is an upper bound, because nobody saw the box end or a second one begin."""
    has_job: bool
    """Whether the job can still be opened."""


@dataclass(frozen=True)
class Totals:
    """The cost of all boxes in a home's ledger."""

    running: int
    rate: float
    """What the boxes that are not deleted cost, in dollars an hour."""
    spent: float
    unpriced: int
    """The number of boxes whose price is not known, which `rate` and `spent` leave out."""
    boxes: list[Row]


def row(lease: Lease) -> Row:
    intent, use, grant = lease.intent, lease.use(), lease.grant()
    if parting := lease.closed():
        state, note = "deleted", parting.why
    elif parting := lease.releasing():
        state, note = "unconfirmed" if parting.problem else "deleting", parting.problem
    elif not grant or not grant.addresses:
        state, note = "starting", ""
    else:
        state, note = "detached" if use.detached else "running" if use.launch else "idle", ""
    launch, count = lease.launch(), intent.need["gpus"] * intent.need["nodes"]
    job = launch.job.id if launch else intent.job
    if twins := lease.twins():
        note += f" The cost includes {plural(len(twins), 'twin')} from a repeated order."
    return Row(
        name=lease.name,
        provider=intent.credential.provider,
        job=job,
        gpus=f"{count} x {intent.offer['gpu_type']}" if count else "none",
        state=state,
        created=intent.created,
        seconds=lease.seconds(),
        rate=lease.rate(),
        cost=lease.cost(),
        note=note.strip(),
        account=intent.credential.name,
        is_estimate=lease.is_estimated(),
        has_job=bool(Home(lease.path.parent.parent).job(job).launches()),
    )


def rows(home: Home, *, only_open: bool = False) -> list[Row]:
    """Return a row for each lease, newest first, leaving out orders that were refused."""
    found = []
    for lease in ledger.leases(home, only_open=only_open):
        try:
            found += [row(lease)] if lease.grant() or not lease.closed() else []
        except StoreError as error:
            warn(str(error))
    return sorted(found, key=lambda one: -one.created)


def totals(home: Home) -> Totals:
    boxes = rows(home)
    running = [box for box in boxes if box.state != "deleted"]
    return Totals(
        running=len(running),
        rate=sum(box.rate or 0 for box in running),
        spent=sum(box.cost or 0 for box in boxes),
        unpriced=sum(box.rate is None for box in boxes),
        boxes=boxes,
    )


def lines(job: JobFolder) -> Iterator[str]:
    """Say what each of a job's boxes costs, how its results come back, and what was lost."""
    leases = [lease for lease in ledger.leases_of_job(job) if lease.grant()]
    for lease in leases:
        box = row(lease)
        yield (
            f"Box {box.name} ({box.provider}, {box.gpus}) is {box.state}: {bill(lease)}, at "
            f"{show_dollars(box.rate)} an hour, on the account {box.account}."
        )
    uses, now = (lease.use() for lease in leases if not lease.releasing()), time.time()
    if use := next((use for use in uses if use.detached), None):
        stop, end = (use.stop_at or now) - now, (use.ends_at or now) - now
        yield terms.collection(job.platform, job.id, stop, end)
    yield from losses(job)


def losses(job: JobFolder) -> list[str]:
    return [f"Lost on {place}: {what}" for place, what in release.losses(job.current()).items()]
