"""A job's state: from its folder, and from its target where the folder cannot tell."""

from __future__ import annotations

import dataclasses
from contextlib import suppress

from ...lifecycle import attempts, verdict
from ...spec.errors import StoreError, UnreachableError
from ...spec.states import State
from ...store.folder import JobFolder, Launch
from ...store.records import DiskFullError, refresh
from ...store.schema import End, cancelled
from ...targets import target_of
from ...targets.protocol import Report


def status(job: JobFolder, *, fresh: bool = False) -> Report:
    """Return a job's state, and record its end if that has just become known.

    With `fresh`, the scheduler is asked even if there is a recent answer.
    """
    return of_launch(job.current(), fresh=fresh)


def of_launch(launch: Launch, *, fresh: bool = False) -> Report:
    """Return the state of one launch, as `status` does for the latest."""
    job = launch.job
    if end := launch.end():
        return Report.of(end)
    target = target_of(job)
    if job.platform.after and not launch.latest_attempts():
        parents = [parent for parent in attempts.parents(launch) if parent.launches()]
        waiting = [parent.id for parent in parents if not status(parent, fresh=fresh).end]
        if broken := attempts.broken_chain(launch):
            broken = launch.conclude(broken)
            target.stop(launch)
            return Report.of(broken)
    else:
        waiting = []
    unplaced = None
    if job.manifest.away and not job.places() and not job.kind.rented:
        from ..placement.survey import place_waiting_job

        unplaced = place_waiting_job(launch)
    report = unplaced or target.poll(launch, fresh=fresh)
    if report.end is None:
        if waiting and report.state is State.PENDING:
            return Report(report.state, f"It waits for job {', '.join(waiting)} to complete.")
        return report
    try:
        return Report.of(launch.conclude(report.end))
    except DiskFullError:
        # The full disk most likely kept the job from recording its own end too.
        silent = report.end.failure and report.end.failure.kind in ("start", "lost")
        guess = End("failed", verdict.disk_full()) if silent else report.end
        return Report.of(launch.end() or dataclasses.replace(guess, time=report.end.time))


def every_launch(job: JobFolder) -> list[Launch]:
    """Return all of a job's launches, as they are now, for a caller that is about to act on them.

    Another host may have added one, which a cache or a mirror would not show yet.
    """
    if job.manifest.away and not job.kind.rented:
        from ...targets.remote.target import catch_up

        catch_up(job)
    launches = job.fresh_launches() or [job.current()]
    for launch in launches:
        refresh(launch.path)
    return launches


def cancel(job: JobFolder, why: str = "The job was cancelled.") -> bool:
    """Cancel every launch of a job that has no end, and return False if there was none.

    Once the cancellation is recorded, it stands whatever the ranks do.
    """
    try:
        launches = every_launch(job)
    except UnreachableError as error:
        if job.current().end():
            return False
        raise UnreachableError(f"Job {job.id} may still be running. {error}") from None
    outcomes = [cancel_launch(launch, why) for launch in reversed(launches)]
    return any(outcomes)


def cancel_launch(launch: Launch, why: str) -> bool:
    """Cancel one launch, and return False if it had already ended."""
    job, end = launch.job, cancelled(why)
    if job.manifest.away:
        from ...targets.remote import Remote

        target = target_of(job)
        assert isinstance(target, Remote)
        return not launch.end() and target.cancel(launch, end)
    if of_launch(launch).end:
        return False
    with suppress(StoreError):  # A full disk must not keep a job alive.
        if launch.conclude(end) is not end:
            return False
    refresh(launch.path)  # Its submitter may have recorded the handle meanwhile.
    target_of(job).stop(launch)
    return True
