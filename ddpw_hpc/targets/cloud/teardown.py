"""Deleting a box, and making sure that it is gone."""

from __future__ import annotations

import dataclasses
import time
from contextlib import suppress

from ...spec.errors import DdpwError, StoreError
from ...spec.messages import say, warn
from ...spec.units import show_dollars, show_seconds
from ...store import mirror, records
from ...store.ledger import Grant, Lease, Parting
from ...transport import ssh
from ...transport.session import session
from . import custody, orders, twins

_LOOKS, _LOOKS_BETWEEN_REQUESTS, _MOST_ERRORS = 60, 10, 3


def tear_down(lease: Lease, why: str, *, was_gone: bool = False) -> bool:
    """Delete a lease's box and close the lease. Return whether the box is confirmed to be gone.

    If it is not, the user is warned, and later commands try again. `was_gone` says that the box
    has just been found deleted or stopped.
    """
    with mirror.locked(lease.path, "teardown"):
        if lease.closed():
            return True
        parting = lease.releasing() or Parting(why)
        _note(lease, "release", parting)
        problem, due = "It was interrupted.", custody.deadline(lease)
        try:
            was_gone = was_gone or (time.time() > due and orders.is_gone(lease))
            problem = delete(lease)
        finally:
            if problem:
                _note(lease, "release", dataclasses.replace(parting, problem=problem))
                _alarm(lease, problem)
        if not problem:
            ended = min(time.time(), due) if was_gone else time.time()
            _close(lease, Parting(parting.why, ended, is_estimate=was_gone))
        return not problem


def _note(lease: Lease, name: str, record: object) -> None:
    with suppress(StoreError):  # A full disk must not keep a box alive.
        lease.write(name, record)


def _alarm(lease: Lease, problem: str) -> None:
    grant, provider = lease.grant(), lease.intent.credential.provider
    warn(
        f"THE BOX {lease.name}{f' (id {grant.id})' if grant else ''} MAY STILL BE RUNNING on "
        f"{provider}, at {show_dollars(lease.rate())} an hour. {problem} Each `ddpw cloud` "
        f"command tries again; or delete it in {provider}'s own console."
    )


def _existing(lease: Lease) -> set[str]:
    grant, is_doubtful = lease.grant(), lease.doubt.exists()
    ids = {box.id for box in orders.named(lease)} if is_doubtful else set()
    if ids and not grant:
        _note(lease, "box", Grant(min(ids)))
    twins.note(lease, ids)
    return ids | ({grant.id} if grant and orders.look(lease) else set())


def delete(lease: Lease, found: str | None = None) -> str:
    """Delete a lease's box. Return "" once that is confirmed, or else why it is not.

    `found` is the id of a box with the lease's name, if the caller has just seen one.
    """
    if found and not lease.grant():
        _note(lease, "box", Grant(found))
    twins.note(lease, filter(None, [found]))
    credential, grant, errors = lease.intent.credential, lease.grant(), 0
    ids = {box_id for box_id in (found, grant and grant.id) if box_id}
    asked_at: dict[str, int] = {}
    problem = ""
    for number in range(_LOOKS):
        try:
            for box_id in sorted(ids):
                if box_id not in asked_at or number - asked_at[box_id] >= _LOOKS_BETWEEN_REQUESTS:
                    orders.provider_of(lease).destroy(box_id)
                    asked_at[box_id] = number
            if not (ids := _existing(lease)):
                if lease.grant() or not _may_yet_appear(lease):
                    return ""
                problem = "Its order got no answer, and may yet be carried out."
            else:
                problem = f"{credential.provider} was asked to delete it, and still lists it."
        except DdpwError as error:
            if (errors := errors + 1) == _MOST_ERRORS:
                return str(error)
        time.sleep(credential.poll_interval)
    return problem


def _may_yet_appear(lease: Lease) -> bool:
    patience = orders.time_to_appear(lease)
    return lease.doubt.exists() and time.time() - lease.doubt.stat().st_mtime < patience


def _close(lease: Lease, parting: Parting) -> None:
    with suppress(StoreError):
        records.write_once(lease.path / "end.json", parting, durable=True)
    lease.key.unlink(missing_ok=True)
    if grant := lease.grant():
        for address in grant.addresses:
            session(address).close()
            ssh.forget(address)
        say(f"box {lease.name} is deleted ({parting.why}): {bill(lease)}.")


def bill(lease: Lease) -> str:
    """Say what a box has cost, and for how long."""
    about = "an estimated " * lease.is_estimated()
    return f"{about}{show_dollars(lease.cost())} for {show_seconds(lease.seconds())}"
