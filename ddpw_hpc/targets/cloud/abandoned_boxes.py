"""Finding boxes that nobody looks after any more, and ending all boxes at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ...spec.credential import Credential
from ...spec.errors import DdpwError
from ...spec.messages import say, warn
from ...store import ledger
from ...store.home import Home
from ...store.ledger import Lease
from ...store.schema import cancelled
from ...transport.session import side_by_side
from . import custody, market, release, target, teardown, twins

_WHY = "The job was cancelled by kill-all."


def reap(home: Home) -> None:
    """Check every open lease, and delete the boxes that were left behind or whose job has ended.

    Each command that uses the cloud begins with this.
    """
    leases = ledger.leases(home, only_open=True)
    side_by_side(partial(check, lease) for lease in leases)


def check(lease: Lease) -> None:
    """Do for one lease what `reap` does for all, and warn if that fails."""
    try:
        _check(lease)
    except DdpwError as error:
        warn(f"the box {lease.name} cannot be checked, and may be running: {error}")


def _check(lease: Lease) -> None:
    twins.remove(lease)
    launch, parting = lease.launch(), lease.releasing()
    if is_abandoned := custody.is_abandoned(lease):
        say(f"the box {lease.name} was left behind by a caller that died.")
    if launch and not launch.end() and not parting:
        target.Rented().poll(launch, fresh=False)
    elif launch and not parting:
        if not custody.is_anothers(lease):  # Its owner is about to fetch the files.
            target.end_job(launch, launch.end() or cancelled(""))
    elif parting or is_abandoned or lease.use().launch:
        teardown.tear_down(lease, "it was left behind")


@dataclass
class Sweepings:
    """What `kill_all` deleted, and what it could not delete or check."""

    deleted: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Our boxes that may still be running, and why."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """Credentials whose provider could not be asked for its boxes, and why."""
    others: list[str] = field(default_factory=list)
    """Boxes named like ours that are not in this ledger. They are left alone."""
    cancelled: list[str] = field(default_factory=list)
    """The jobs that were still waiting for a box."""
    lost: dict[str, str] = field(default_factory=dict)
    """The jobs whose files were to be fetched and did not all arrive, and what is missing."""

    def problems(self) -> list[str]:
        return [
            *(f"The box {name} may still be running: {why}" for name, why in self.left.items()),
            *(
                f"The boxes of {name} cannot be listed: {why}"
                for name, why in self.unchecked.items()
            ),
        ]

    def losses(self) -> list[str]:
        return [f"Job {job} has lost its {what}" for job, what in self.lost.items()]


def kill_all(home: Home, credentials: Iterable[Credential], *, fetch: bool) -> Sweepings:
    """Cancel every job on a cloud target, delete its boxes, and search each account for more.

    With `fetch`, a job's files are fetched before its box is deleted.
    """
    # This comes first, so that a job either sees its end before it orders, or has a lease by now.
    result = Sweepings(cancelled=list(_cancel_waiting(home)))
    leases = ledger.leases(home, only_open=True)
    errors = side_by_side(partial(_kill, lease, fetch) for lease in leases)
    for lease, error in zip(leases, errors, strict=True):
        if error:
            result.left[lease.name] = str(error)
        else:
            result.deleted.append(lease.name)
        with suppress(DdpwError):
            if fetch and (launch := lease.launch()) and (lost := release.losses(launch)):
                result.lost[launch.job.id] = " ".join(lost.values())
    known = {lease.name: lease for lease in ledger.leases(home)}
    used = [lease.intent.credential for lease in leases if lease.name in result.deleted]
    for credential in {repr(one): one for one in (*credentials, *used)}.values():
        try:
            _sweep_account(home, credential, known, result)
        except DdpwError as error:
            result.unchecked[credential.name] = str(error)
    if result.others:
        say(f"left alone, since they were not rented from {home.path}: {', '.join(result.others)}.")
    return result


def _cancel_waiting(home: Home) -> Iterator[str]:
    for job in home.jobs():
        with suppress(DdpwError):  # A damaged job must not hide the others.
            launch = job.current()
            if not launch.end() and job.kind.rented and target.forestall(launch, cancelled(_WHY)):
                yield job.id


def _kill(lease: Lease, fetch: bool) -> None:
    try:
        if (launch := lease.launch()) and not lease.releasing():
            target.end_job(launch, cancelled(_WHY), patience=release.BRIEFLY if fetch else -1)
            if lease.releasing():
                return _confirm(lease)
    except DdpwError as error:  # A damaged job must not keep its box alive.
        if lease.releasing():
            raise
        warn(str(error))
    teardown.tear_down(lease, "kill-all")
    return _confirm(lease)


def _confirm(lease: Lease) -> None:
    if not lease.closed() and (parting := lease.releasing()):
        raise DdpwError(parting.problem)


def _sweep_account(
    home: Home, credential: Credential, known: dict[str, Lease], result: Sweepings
) -> None:
    """Delete an account's boxes whose leases are closed, and note those that are not ours.

    An order that got no answer may have been carried out after its lease was closed.
    """
    provider = market.provider_of(credential, home)
    for box in provider.boxes():
        if box.name not in known:
            result.others += [box.name] * (box.name not in result.others)
        elif box.name not in result.left and known[box.name].closed():
            known[box.name].doubt.touch()
            if problem := teardown.delete(known[box.name], box.id):
                result.left[box.name] = problem
            elif box.name not in result.deleted:
                result.deleted.append(box.name)
