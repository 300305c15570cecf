"""Rented boxes as a Target. They are SSH hosts, and a job ends only once they are released."""

from __future__ import annotations

import dataclasses
import time
from contextlib import suppress
from pathlib import Path

from ...machine import processes
from ...spec.states import State
from ...spec.units import show_seconds
from ...store import ledger
from ...store.folder import Launch
from ...store.ledger import Lease
from ...store.schema import End, Failure, cancelled
from ..protocol import Report, never_arrived
from ..remote import Remote, mirrors
from ..remote.places import ask, on_each
from . import orders, release

starting: set[Path] = set()
"""The launches that this process is still renting for, or sending to their boxes."""
_silent: dict[Path, tuple[float, float]] = {}
"""For each lease whose box does not answer: since when, and when its provider was last asked."""


def is_abandoned(lease: Lease) -> bool:
    """Whether the owner of a lease that is not detached has died or gone silent."""
    if lease.use().detached:
        return False
    if (owner := lease.intent.owner).host == processes.host():
        return not processes.is_alive(owner)
    with suppress(OSError):
        silence = time.time() - lease.pulse.stat().st_mtime
        return silence > orders.options_of(lease).heartbeat_timeout
    return True


def _in_use(launch: Launch) -> list[Lease]:
    return [lease for lease in ledger.leases_of(launch) if lease.use().launch == str(launch.path)]


def end_job(launch: Launch, end: End, *, patience: float | None = None, keep: bool = False) -> End:
    """Stop a job on its boxes, fetch its files, release the boxes, and return its end.

    If the job has already reached an end by itself, that end stands.
    """
    live = [place for place in launch.job.places() if not launch.retired(place)]
    if live and not launch.end() and (patience is None or patience >= 0):
        mirrors.forget(launch)
        if (own := Remote().poll(launch, fresh=False).end) is None:
            record = dataclasses.asdict(end)
            on_each(live, lambda p: ask(launch.job, p, "close", launch=launch.number, end=record))
            mirrors.forget(launch)
            own = Remote().poll(launch, fresh=False).end
        end = own or end
    return _wind_up(launch, end, patience, keep)


def _wind_up(launch: Launch, end: End, patience: float | None = None, keep: bool = True) -> End:
    """Retire each of a launch's boxes, then record and return its end.

    After a Ctrl-C, the remaining boxes are deleted without a fetch.
    """
    leases = _in_use(launch)
    try:
        while leases:
            release.retire(leases.pop(), launch, end, patience=patience, keep=keep)
    finally:
        for lease in leases:
            release.retire(lease, launch, end, patience=-1, keep=False)
    return launch.conclude(end) if launch.names() else end


class Rented(Remote):
    """The target of a job on rented boxes."""

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        if end := launch.end():
            return Report.of(end)
        leases = _in_use(launch)
        live = [lease for lease in leases if not lease.closed()]
        if forced := _forced_end(leases):
            return Report.of(end_job(launch, forced))
        if not launch.job.places() or launch.path in starting:
            if not live and launch.path not in starting and (end := never_arrived(launch)):
                return Report.of(end)
            return Report(State.PENDING, "A box is being rented and started for it.")
        report = super().poll(launch, fresh=fresh)
        if report.end:
            return Report.of(_wind_up(launch, report.end))
        for lease in leases:  # One of a sweep's boxes may be done, and any box may be lost.
            if end := _own_end(lease, launch):
                release.retire(lease, launch, end, patience=0 if end.state != "completed" else None)
                report = super().poll(launch, fresh=fresh)
        return Report.of(_wind_up(launch, report.end)) if report.end else report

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
        if is_abandoned(lease):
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
    if release.is_gone(lease):
        why = f"was deleted or stopped by {credential.provider}, or by its own watchdog"
    elif not lease.use().detached and now - since > orders.options_of(lease).heartbeat_timeout:
        why = f"has not answered for {show_seconds(now - since)}"
    else:
        return None
    failure = Failure("lost", f"The box {lease.name} {why}, before the job's end was seen.")
    return End("worker_lost", failure, note=f"`ddpw retry {launch.job.id}` rents another.")
