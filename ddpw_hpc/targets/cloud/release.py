"""Releasing a box after a job: its files are fetched first, and then it is deleted or kept."""

from __future__ import annotations

import math
import time
from contextlib import closing, suppress

from ...machine import processes
from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...spec.provisioning import ON_IDLE
from ...store import mirror, records
from ...store.changes import CHECKPOINTS, LOGS, METRICS, OUTPUTS, RESULTS
from ...store.folder import Launch
from ...store.ledger import Lease, Use
from ...store.schema import End, Place, Retired
from ..remote import mirrors
from ..remote.places import session_of
from . import orders
from .heartbeat import Pulse
from .protocol import FAILED
from .teardown import tear_down

_IN_ORDER = ((RESULTS, LOGS, METRICS), (OUTPUTS,), (CHECKPOINTS,))
# The seconds to wait for files to stop changing: ranks that were told to stop may still write.
_SETTLING = 15.0


def places_on(lease: Lease, launch: Launch) -> list[Place]:
    return [p for p in launch.job.places() if p.address.known_hosts == str(lease.known_hosts)]


def is_gone(lease: Lease) -> bool:
    """Whether the lease is closed, or its provider says that the box is gone or has failed.

    If the provider does not answer, the box is not taken to be gone.
    """
    with suppress(DdpwError):
        box = None if lease.closed() else orders.look(lease)
        return box is None or box.state == FAILED
    return False


def retire(
    lease: Lease, launch: Launch, end: End, *, patience: float | None = None, keep: bool = True
) -> None:
    """Fetch a launch's files from a box, and then delete the box, even if the fetch fails.

    A failing fetch is retried for `patience` seconds, by default `fetch_timeout`. If `patience` is
    below 0, nothing is fetched. With `keep` and `release='on_idle'`, a sound box that this process
    owns is kept for its next job instead.
    """
    with mirror.locked(lease.path, "retire"):
        if lease.use().launch != str(launch.path):
            return
        places = [place for place in places_on(lease, launch) if not launch.retired(place)]
        missing = [kind for kinds in _IN_ORDER for kind in kinds]
        why, is_sound = "The fetch was interrupted.", False
        try:
            why = _collect(lease, launch, places, missing, patience) if places else ""
            is_sound = bool(places) and not why and end.reason != "worker_lost"
        finally:
            _record(lease, launch, places, Retired(end, missing, why))
            if keep and is_sound and _is_wanted_again(lease):
                lease.write("use", Use(None, time.time(), ends_at=lease.use().ends_at))
            elif places or not lease.releasing():
                tear_down(lease, f"job {launch.job.id} is {end.state}")


def _is_wanted_again(lease: Lease) -> bool:
    is_ours = processes.is_this_process(lease.intent.owner)
    return is_ours and orders.options_of(lease).release == ON_IDLE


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
    lease: Lease, launch: Launch, places: list[Place], missing: list[str], patience: float | None
) -> str:
    """Fetch the job's files, and return "" or else why some have not arrived.

    Each kind of file is removed from `missing` once it has arrived.
    """
    if patience is not None and patience < 0:
        return "The box was deleted without a fetch."
    if lease.closed():
        return "The box was gone."
    patience = orders.options_of(lease).fetch_timeout if patience is None else patience
    start, failing_since = time.time(), math.inf
    with closing(Pulse(lease)):
        for kinds in _IN_ORDER:
            while True:
                seen = mirrors.look([launch], fresh=False, kinds=kinds)[launch.path]
                observations = [observation for observation in seen if observation.place in places]
                if error := next(
                    (observation.error for observation in observations if observation.error), None
                ):
                    failing_since = min(failing_since, time.time())
                    if is_gone(lease):
                        return "The box was gone."
                    if time.time() >= min(
                        failing_since + patience, lease.use().ends_at or math.inf
                    ):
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
