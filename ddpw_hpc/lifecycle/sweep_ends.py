"""What follows the end of a sweep's trial or worker, and when the sweep itself is over."""

from __future__ import annotations

import dataclasses
import time

from ..spec.messages import plural, ranges
from ..store import growth, records
from ..store.folder import Attempt, Launch, Run, numbered
from ..store.schema import End, Failure, Try, cancelled
from ..store.trials import Trials
from ..view import strays
from . import retries, verdict

WORKED = "worked"
"""The marker in a worker's attempt which says that the attempt has claimed a trial."""
RAN_ALONE = "It ran out of GPU memory beside other trials, so it ran again alone."
MAX_CUT_OFFS = 10
"""How often one trial is cut off, or one worker restarts without a trial, before it is given up."""


def close_try(launch: Launch, trial: int, claim: Try, end: End, results: dict[str, str]) -> None:
    """Record a try's end, and whether another is due."""
    # A lost agent may be the trial's own doing; a lost node is not.
    lost = end.failure is not None and end.failure.kind == "lost"
    shared_limit = end.reason == "timeout" and not claim.alone
    cut_off = lost or shared_limit or end.reason in ("preempted", "cancelled")
    cut_offs, used = claim.cut_offs + cut_off, claim.used + (not cut_off)
    if not cut_off:
        final = retries.final_end(end, launch.job.platform, used)
    elif cut_offs >= MAX_CUT_OFFS:
        final = dataclasses.replace(end, note=f"The trial was cut off {cut_offs} times.")
    else:
        final = None
    record = dataclasses.replace(
        claim, end=final or end, final=bool(final), used=used, cut_offs=cut_offs, results=results
    )
    Trials(launch.job, launch.number).record(trial, record)


def as_cancelled(claim: Try) -> Try:
    """Return the record of a try with which its trial is cancelled."""
    return dataclasses.replace(claim, end=cancelled("The trial was cancelled."), final=True)


def final_end(launch: Launch, worker: Run, attempt: Attempt, end: End) -> End | None:
    """Return a worker's end if this attempt is its last, or None if another is needed.

    This first closes any try that was still running when the attempt ended.
    """
    trials, due = Trials(launch.job, launch.number), 0
    was_cut_off = end.reason != "completed"
    for trial, record in list(trials.incomplete(fresh=True, with_running=was_cut_off)):
        mine = record and (record.launch, record.worker) == (launch.number, worker.path.name)
        if record and mine and not record.end:  # It was running when the attempt ended.
            why = (
                end if end.failure else End("worker_lost", Failure("lost", "Its worker vanished."))
            )
            lost_with_it = why.reason == "requeued"
            close_try(
                launch, trial, record, End("preempted", why.failure) if lost_with_it else why, {}
            )
            record = trials.latest(trial)
        due += trials.is_due(record)
    idle = [WORKED not in earlier.names() for earlier in worker.attempts()[-MAX_CUT_OFFS:]]
    could_not_start = end.reason == "failed" and WORKED not in attempt.names()
    hopeless = could_not_start or sum(idle) == MAX_CUT_OFFS
    plan = launch.job.manifest.sweep
    # Workers that were added later do not count, because their target may have refused them.
    first = range(launch.size() if plan and not plan.pack else 0)
    queued = len({*first} - {*numbered(launch.names(), "worker")}) if first else 0
    return end if hopeless or end.reason == "cancelled" or due <= queued else None


def finished(launch: Launch) -> End | None:
    """Return the sweep's end if every trial has ended, or else None. It then takes no more."""
    trials, failed, what = Trials(launch.job, launch.number), [], "failed"
    for trial, record in trials.incomplete(fresh=True):
        if not trials.has_failed(record):
            return None
        failed.append(trial)
        if record and record.end and record.end.reason == "cancelled":
            what = "failed or were cancelled"
    if not launch.job.manifest.away and not growth.seal_at(launch, trials.count):
        records.refresh(launch.path)
        return finished(launch)
    if not failed:
        return End("completed")
    shown = ranges(failed[:200]) + (", and more" if len(failed) > 200 else "")
    return End(
        "failed",
        Failure("trials", f"{len(failed):,} of {plural(trials.count, 'trial')} {what}: {shown}."),
    )


def given_up(launch: Launch, reported: Failure | None = None) -> End | None:
    """Return the end of a sweep with no worker left, or None if nothing says what went wrong."""
    if end := finished(launch):
        return end
    attempts = (worker.last_attempt() for worker in launch.workers())
    ends = [end for attempt in attempts if attempt and (end := attempt.end()) and end.failure]
    ends += [verdict.ending(reported)] if reported else []
    if not ends:
        return None
    last = max(ends, key=lambda end: (end.reason == "cancelled", end.time))
    note = f"No worker is left. `ddpw retry {launch.job.id}` runs the trials that remain."
    return dataclasses.replace(last, note=note, time=time.time())


def settle(launch: Launch) -> None:
    """Record the sweep's end, if it has come."""
    end = launch.end() if "end.json" in launch.names(fresh=True) else None
    if end and end.reason != "cancelled":
        return
    workers = launch.workers()
    all_began = end or len(workers) >= growth.workers_asked(launch)
    all_ended = all_began and all(worker.end() for worker in reversed(workers))
    if all_ended:
        strays.settle(launch.job)
    if not end and (end := given_up(launch) if all_ended else finished(launch)):
        if not all_ended:
            strays.settle(launch.job)
        launch.conclude(end)
