"""Finding boxes that nobody looks after any more, and ending all boxes at once."""

from __future__ import annotations

from collections.abc import Iterable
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
from . import market, target, teardown


def reap(home: Home) -> None:
    """Check every open lease, and delete the boxes that were left behind or whose job has ended.

    Each command that uses the cloud begins with this.
    """
    leases = ledger.leases(home, only_open=True)
    for lease, error in zip(leases, side_by_side(partial(_reap, x) for x in leases), strict=True):
        if error:
            warn(f"the box {lease.name} cannot be checked, and may be running: {error}")


def _reap(lease: Lease) -> None:
    launch, parting = lease.launch(), lease.releasing()
    if is_abandoned := target.is_abandoned(lease):
        say(f"the box {lease.name} was left behind by a caller that died.")
    if launch and not launch.end() and not parting:
        target.Rented().poll(launch, fresh=False)
    elif launch and not parting:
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

    def problems(self) -> list[str]:
        return [
            *(f"The box {name} may still be running: {why}" for name, why in self.left.items()),
            *(
                f"The boxes of {name} cannot be listed: {why}"
                for name, why in self.unchecked.items()
            ),
        ]


def kill_all(home: Home, credentials: Iterable[Credential], *, fetch: bool) -> Sweepings:
    """Delete every box in the ledger, then search each account for any that were missed.

    With `fetch`, a job's files are fetched once before its box is deleted.
    """
    result, leases = Sweepings(), ledger.leases(home, only_open=True)
    errors = side_by_side(partial(_kill, lease, fetch) for lease in leases)
    for lease, error in zip(leases, errors, strict=True):
        if error:
            result.left[lease.name] = str(error)
        else:
            result.deleted.append(lease.name)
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


def _kill(lease: Lease, fetch: bool) -> None:
    try:
        if (launch := lease.launch()) and not lease.releasing():
            end = cancelled("The job was cancelled by kill-all.")
            target.end_job(launch, end, patience=0 if fetch else -1)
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
