"""Rented boxes as a Target. They are SSH hosts, and a job ends only once they are released."""

from __future__ import annotations

import dataclasses
import math
import time
from contextlib import suppress
from pathlib import Path

from ...spec.errors import StoreError
from ...spec.states import State
from ...spec.units import show_seconds
from ...store import ledger
from ...store.folder import Launch
from ...store.ledger import Lease
from ...store.schema import End, Failure, cancelled
from ..protocol import Report, never_arrived
from ..remote import Remote, mirrors
from ..remote.places import ask, on_each
from . import custody, orders, release

_FOR_THE_OWNER = 30.0
starting: set[Path] = set()
"""The launches that this process is still renting for, or sending to their boxes."""
_silent: dict[Path, tuple[float, float]] = {}
"""For each lease whose box does not answer: since when, and when its provider was last asked."""


def _in_use(launch: Launch) -> list[Lease]:
    return [lease for lease in ledger.leases_of(launch) if lease.use().launch == str(launch.path)]


def end_job(launch: Launch, end: End, *, patience: float = math.inf, is_look: bool = False) -> End:
    """Stop a job on its boxes, fetch its files, release the boxes, and return its end.

    If the job has already reached an end by itself, that end stands. `patience` and `is_look` are
    those of `release.retire`.
    """
    forestall(launch, end)
    live = [place for place in launch.job.places() if not launch.retired(place)]
    if live and not launch.end() and patience >= 0:
        mirrors.forget(launch)
        if (own := Remote().poll(launch, fresh=False).end) is None:
            record = dataclasses.asdict(end)
            on_each(live, lambda p: ask(launch.job, p, "close", launch=launch.number, end=record))
            mirrors.forget(launch)
            own = Remote().poll(launch, fresh=False).end
        if own is None and not is_look:
            _leave_to_owner(launch, end)
        end = own or end
    return _wind_up(launch, end, patience, keep=False, is_look=is_look)


def forestall(launch: Launch, end: End) -> bool:
    """End a launch whose job has yet to start on a box, so that no further box is ordered for it.

    Return whether this call has ended it.
    """
    with suppress(StoreError):  # A start that fails removes its launch.
        return bool(launch.names()) and not launch.handle() and launch.conclude(end) is end
    return False


def _leave_to_owner(launch: Launch, end: End) -> None:
    """Give the owner of boxes that this process cannot reach a while to fetch their files.

    It begins to once the launch has an end, and `release.retire` waits for a fetch that has begun.
    """
    if theirs := [lease for lease in _in_use(launch) if custody.is_anothers(lease)]:
        launch.conclude(end)
        deadline = time.monotonic() + _FOR_THE_OWNER
        while time.monotonic() < deadline and not all(lease.closed() for lease in theirs):
            time.sleep(0.2)


def _wind_up(launch: Launch, end: End, patience: float, *, keep: bool, is_look: bool) -> End:
    """Retire each of a launch's boxes, then record and return its end.

    After a Ctrl-C, the remaining boxes are deleted without a fetch, unless this is only a look at
    another process's job.
    """
    leases, postponed = _in_use(launch), None
    try:
        while leases:
            try:
                release.retire(
                    leases.pop(), launch, end, patience=patience, keep=keep, is_look=is_look
                )
            except release.StillThereError as error:
                postponed = error
    finally:
        for lease in (lease for lease in leases if not is_look or custody.is_ours(lease)):
            release.retire(lease, launch, end, patience=-1, keep=False)
    if postponed:
        raise postponed
    return launch.conclude(end) if launch.names() else end


class Rented(Remote):
    """The target of a job on rented boxes."""

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        try:
            return self._poll(launch, fresh)
        except release.StillThereError as error:
            return Report(State.UNKNOWN, str(error))

    def _poll(self, launch: Launch, fresh: bool) -> Report:
        if end := launch.end():
            return Report.of(end)
        leases = _in_use(launch)
        live = [lease for lease in leases if not lease.closed()]
        if forced := _forced_end(leases):
            return Report.of(end_job(launch, forced, is_look=True))
        if not launch.job.places() or launch.path in starting:
            if not live and launch.path not in starting and (end := never_arrived(launch)):
                return Report.of(end)
            return Report(State.PENDING, "A box is being rented and started for it.")
        report = super().poll(launch, fresh=fresh)
        # One of a sweep's boxes may be done, and any box may be lost.
        for lease in () if report.end else leases:
            if end := _own_end(lease, launch):
                patience = release.BRIEFLY if end.reason == "worker_lost" else math.inf
                release.retire(lease, launch, end, patience=patience, is_look=True)
                report = super().poll(launch, fresh=fresh)
        if report.end:
            return Report.of(_wind_up(launch, report.end, math.inf, keep=True, is_look=True))
        return report

    def cancel(self, launch: Launch, end: End) -> bool:
        return end_job(launch, end).reason == "cancelled"

    def holds(self, launch: Launch) -> bool:
        return False


def _forced_end(leases: list[Lease]) -> End | None:
    """Return the end to impose on a job whose caller has died or whose lease has run out."""
    for lease in leases:
        use = lease.use()
        if lease.closed() or lease.releasing():
            continue
        if custody.is_abandoned(lease):
            return cancelled("The job's caller died, and without detach=True a job ends with it.")
        if use.stop_at and time.time() >= use.stop_at:
            return End("timeout", Failure("lease", use.why_stop))
    return None


def _own_end(lease: Lease, launch: Launch) -> End | None:
    """Return the end of the job's part on one box, if that part has ended or the box is lost."""
    places = [place for place in release.places_on(lease, launch) if not launch.retired(place)]
    observations = [
        observation
        for observation in mirrors.last_observations(launch)
        if observation.place in places
    ]
    if observations and all(observation.report.end for observation in observations):
        return observations[0].report.end
    if not any(observation.error for observation in observations):
        _silent.pop(lease.path, None)
        return None
    now, credential = time.monotonic(), lease.intent.credential
    since, asked = _silent.setdefault(lease.path, (now, -1e9))
    if now - asked < 3 * credential.poll_interval:
        return None
    _silent[lease.path] = since, now
    if orders.is_gone(lease):
        why = f"was deleted or stopped by {credential.provider}, or by its own watchdog"
    # Silence may be this process's own fault, so only the box's owner may act on it.
    elif custody.is_ours(lease) and now - since > orders.options_of(lease).heartbeat_timeout:
        why = f"has not answered for {show_seconds(now - since)}"
    else:
        return None
    message = f"The box {lease.name} {why}, before the job's end was seen."
    if lease.use().detached:
        message += (
            " The job may have completed, but its results are lost. A box waits for only "
            f"{show_seconds(launch.job.platform.idle_timeout)} (idle_timeout) after its job."
        )
    note = f"`ddpw retry {launch.job.id}` rents another."
    return End("worker_lost", Failure("lost", message), note=note)
