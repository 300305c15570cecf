"""Second boxes of one lease, which come from an order that was carried out late and repeated."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...spec.errors import DdpwError, StoreError
from ...spec.messages import warn
from ...store.ledger import Lease, Twin
from . import orders

_POLLS_BETWEEN_SEARCHES = 20
_due: dict[Path, float] = {}


def note(lease: Lease, ids: Iterable[str]) -> list[str]:
    """Record that those of `ids` which are not the lease's own box exist now, and return them."""
    grant, known = lease.grant(), [twin.id for twin in lease.twins()]
    found = sorted({*ids} - {grant.id}) if grant else []
    for box_id in found:
        if box_id not in known:
            known.append(box_id)
            warn(f"an order that got no answer has made a second box {lease.name}. It is deleted.")
        with suppress(StoreError):  # A full disk must not keep a box alive.
            lease.write(f"twin-{known.index(box_id)}", Twin(box_id, time.time()))
    return found


def remove(lease: Lease) -> None:
    """Delete any twin of a lease whose order got no answer. The provider is asked now and then."""
    if time.monotonic() < _due.get(lease.path, 0) or not (lease.doubt.exists() and lease.grant()):
        return
    pause = _POLLS_BETWEEN_SEARCHES * lease.intent.credential.poll_interval
    _due[lease.path] = time.monotonic() + pause
    with suppress(DdpwError):  # The next search tries again, and so does the teardown.
        for box_id in note(lease, (box.id for box in orders.named(lease))):
            orders.provider_of(lease).destroy(box_id)
