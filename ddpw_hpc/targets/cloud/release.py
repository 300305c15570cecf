"""Releasing a box after a job: its files are fetched first, and then it is deleted or kept."""

from __future__ import annotations

import math
import time
from contextlib import closing, suppress

from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...spec.provisioning import ON_IDLE
from ...store import mirror, records
from ...store.changes import CHECKPOINTS, LOGS, METRICS, OUTPUTS, RESULTS
from ...store.folder import Launch
from ...store.ledger import Lease
from ...store.schema import End, Place, Retired
from ..remote import mirrors
from ..remote.places import session_of
from ..remote.transfer import Transfer
from . import custody, orders
from .heartbeat import Pulse
from .teardown import tear_down

_IN_ORDER = ((RESULTS, LOGS, METRICS), (OUTPUTS,), (CHECKPOINTS,))
# The seconds to wait for files to stop changing: ranks that were told to stop may still write.
_SETTLING = 15.0
BRIEFLY = 60.0
"""The patience with a failing fetch in an emergency, or when the box has long been silent."""
_OF_A_GUEST = 5.0
_GONE = "The box was gone."


class StillThereError(DdpwError):
    """A job's files could not be fetched, and its box is left for a later try."""


def places_on(lease: Lease, launch: Launch) -> list[Place]:
    return [p for p in launch.job.places() if p.address.known_hosts == str(lease.known_hosts)]


def losses(launch: Launch) -> dict[str, str]:
    """Say which kinds of files were lost with each of a launch's machines, and why."""
    ends = ((place, launch.retired(place)) for place in launch.job.places())
    return {p.target: f"{', '.join(r.lost)}. {r.why}" for p, r in ends if r and r.lost}


def retire(
    lease: Lease,
    launch: Launch,
    end: End,
    *,
    patience: float = math.inf,
    keep: bool = True,
    is_look: bool = False,
) -> None:
    """Fetch a launch's files from a box, and then delete the box.

    A fetch that makes no progress is retried for `fetch_timeout`, or for `patience` seconds if that
    is less. If `patience` is below 0, nothing is fetched. With `keep` and `release='on_idle'`, a
    sound box that this process owns is kept for its next job instead.

    The box is deleted even if the fetch fails, unless this process is only looking at a job that
    it does not own (`is_look`), and the files may yet be fetched. That raises StillThereError.
    """
    with mirror.locked(lease.path, "retire"):
        use = lease.use()
        if use.launch != str(launch.path):
            return
        places = [place for place in places_on(lease, launch) if not launch.retired(place)]
        missing = [kind for kinds in _IN_ORDER for kind in kinds]
        is_guest = is_look and not custody.is_ours(lease)
        may_wait = is_guest and not custody.is_abandoned(lease) and time.time() < (use.ends_at or 0)
        patience = min(patience, _OF_A_GUEST if may_wait else math.inf)

        def part(why: str) -> None:
            _record(lease, launch, places, Retired(end, missing, why))
            is_sound = places and not why and end.reason != "worker_lost"
            if keep and is_sound and _is_wanted_again(lease):
                lease.write("use", lease.use().for_next(None))
            elif places or not lease.releasing():
                tear_down(lease, f"job {launch.job.id} is {end.state}", was_gone=why == _GONE)

        try:
            why = _collect(lease, launch, places, missing, patience) if places else ""
        except BaseException:
            if not is_guest:
                part("The fetch was interrupted.")
            raise
        if may_wait and why not in ("", _GONE):
            raise StillThereError(f"Its files are still on the box {lease.name}. {why}")
        part(why)


def _is_wanted_again(lease: Lease) -> bool:
    return custody.is_ours(lease) and orders.options_of(lease).release == ON_IDLE


def _record(lease: Lease, launch: Launch, places: list[Place], retired: Retired) -> None:
    if places and retired.lost:
        warn(
            f"LOST with the box {lease.name}: those {', '.join(retired.lost)} of job "
            f"{launch.job.id} that had not arrived in {launch.job.path}. {retired.why}"
        )
    for place in places:
        with suppress(DdpwError):
            records.write(launch.retirement(place), retired)
    mirrors.forget(launch)


def _collect(
    lease: Lease, launch: Launch, places: list[Place], missing: list[str], patience: float
) -> str:
    """Fetch the job's files, and return "" or else why some have not arrived.

    Each kind of file is removed from `missing` once it has arrived.
    """
    if patience < 0:
        return "The box was deleted without a fetch."
    if lease.closed():
        return _GONE
    patience = min(patience, orders.options_of(lease).fetch_timeout)
    start, failing_since = time.time(), math.inf
    with closing(Pulse(lease)):
        for kinds in _IN_ORDER:
            while True:
                transfer = Transfer(f"the {kinds[0]} of job {launch.job.id}")
                seen = mirrors.look([launch], fresh=False, kinds=kinds, transfer=transfer)
                observations = [one for one in seen[launch.path] if one.place in places]
                if transfer.received:
                    failing_since = math.inf
                if error := next((one.error for one in observations if one.error), None):
                    failing_since = min(failing_since, time.time())
                    if orders.is_gone(lease):
                        return _GONE
                    if time.time() >= min(failing_since + patience, lease.use().limit or math.inf):
                        return str(error)
                    for place in places:
                        session_of(place).close()
                    time.sleep(lease.intent.credential.poll_interval)
                elif (
                    all(s.settled or not s.present for s in observations)
                    or time.time() > start + _SETTLING
                ):
                    break
                else:
                    time.sleep(0.2)
            missing[:] = [kind for kind in missing if kind not in kinds]
    return ""
