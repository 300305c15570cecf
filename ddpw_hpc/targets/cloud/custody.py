"""Which process looks after a box, and by when its watchdog ends it if none does."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from ...machine import processes
from ...store.ledger import Lease
from . import orders


def is_ours(lease: Lease) -> bool:
    """Whether this process has rented the box, and has not detached its job."""
    return processes.is_this_process(lease.intent.owner) and not lease.use().detached


def is_abandoned(lease: Lease) -> bool:
    """Whether the owner of a lease that is not detached has died or gone silent."""
    if lease.use().detached:
        return False
    if (owner := lease.intent.owner).host == processes.host():
        return not processes.is_alive(owner)
    return time.time() - _last_beat(lease) > orders.options_of(lease).heartbeat_timeout


def is_anothers(lease: Lease) -> bool:
    """Whether the lease's owner is another process, which is still alive."""
    return not (lease.use().detached or is_ours(lease) or is_abandoned(lease))


def _last_beat(lease: Lease) -> float:
    with suppress(OSError):
        return lease.pulse.stat().st_mtime
    return lease.intent.created


def deadline(lease: Lease) -> float:
    """Return the time by which the watchdog ends a box that hears nothing more from us."""
    use, options, grant = lease.use(), orders.options_of(lease), lease.grant()
    if not orders.offer_of(lease).ends_itself:
        return math.inf
    if use.detached:
        return use.ends_at or math.inf
    has_booted = grant and grant.addresses
    heard = _last_beat(lease) if has_booted else lease.intent.created + options.timeout
    return min(use.ends_at or math.inf, heard + options.heartbeat_timeout)
