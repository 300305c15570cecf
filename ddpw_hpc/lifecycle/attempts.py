"""Opening and closing attempts, and deciding whether another follows, alike on every target."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from ..store import records, snapshots
from ..store.folder import Attempt, JobFolder, Launch, Run, Worker, numbered
from ..store.outages import patiently
from ..store.schema import Begin, End, Failure, cancelled
from ..view import strays
from . import retries, sweep_ends, verdict

_TIME_TO_NOTICE = 20.0
_VISIBLE_WITHIN = 120
"""The seconds that a file may take to show on another node. NFS caches for up to a minute."""


def next_number(launch: Launch, run: Run) -> int:
    last = run.last_attempt()
    return last.number + 1 if last else launch.submission.first_attempt


def open_next(launch: Launch, run: Run, begin: Begin, number: int | None = None) -> Attempt:
    """Create the folder of a run's next attempt, or of attempt `number`, and record its begin."""
    job, code = launch.job, launch.job.manifest.code
    if code.own_copy and code.snapshot and not job.work.exists():
        snapshots.working_copy(Path(code.snapshot), job.work)
    attempt = run.attempt(next_number(launch, run) if number is None else number)
    with records.writing(attempt.path):
        patiently(lambda: attempt.output.mkdir(parents=True), attempt.path)
    if attempt.number and not job.manifest.sweep:
        saved = records.names_in(job.checkpoints, fresh=True)
        begin = dataclasses.replace(begin, has_checkpoints=bool(saved))
    attempt.write("begin", begin)
    return attempt


def may_restart_in_place(job: JobFolder) -> bool:
    """Whether a job's agents may go on to its next attempt themselves."""
    platform, manifest = job.platform, job.manifest
    is_plain = not manifest.sweep and platform.engine != "ray"
    is_together = not (manifest.part and platform.n_nodes > 1)  # Otherwise the caller decides.
    return bool(platform.retry and platform.retry.max_attempts > 1 and is_plain and is_together)


def in_force(launch: Launch, attempt: Attempt) -> Attempt:
    """Return the attempt that the agents of `attempt` have gone on to, which may be itself."""
    if not may_restart_in_place(launch.job):
        return attempt
    for later in launch.listed(fresh=True).attempts():
        if later.number == attempt.number + 1 and (begin := later.begin()) and begin.in_place:
            attempt = later
    return attempt


def _lacked_time(attempt: Attempt) -> bool:
    """Whether an attempt ran into a batch job's time limit, of which earlier ones used a part.

    That does not count against `retry`, since a requeue would have given it the whole limit.
    """
    begin, end = attempt.begin(), attempt.end()
    if not (begin and begin.in_place and begin.deadline and end and end.failure):
        return False
    is_own_limit = "timeout_seconds" in end.failure.message
    return end.reason in ("timeout", "requeued") and not is_own_limit


def outwait_earlier(launch: Launch, run: Run) -> None:
    """Give the agents of an attempt that has just been ended the time to stop their ranks.

    Slurm may give up on a node that still runs, and its ranks could overwrite our checkpoints.
    Such an agent kills them as soon as it sees that its attempt has an end.
    """
    last = run.last_attempt()
    before = launch.job.launch(launch.number - 1) if launch.number and not last else None
    if not (end := last.end() if last else before and before.end()):
        return
    give_up = min(end.time, time.time()) + _TIME_TO_NOTICE
    if time.time() >= give_up:
        return
    for attempt in before.latest_attempts() if before else filter(None, [last]):
        while _has_agents(attempt) and time.time() < give_up:
            time.sleep(0.5)


def _has_agents(attempt: Attempt) -> bool:
    names = attempt.names(fresh=True)
    return bool({*numbered(names, "node", ".json")} - {*numbered(names, "done", ".json")})


def close(
    launch: Launch,
    run: Run,
    attempt: Attempt,
    status: int | None = None,
    reported: Failure | None = None,
    amend: Callable[[End], End] | None = None,
) -> End | None:
    """Record how an attempt ended. Return the run's end, or None if another attempt is due.

    `amend` may replace the verdict, if the caller knows its deeper cause.
    """
    if not isinstance(run, Worker) and not attempt.end():
        strays.settle(launch.job)
    if not (end := attempt.end()):
        if not (end := launch.end()):
            end = verdict.judge(verdict.gather(launch.job, run, attempt, status, reported))
            end = amend(end) if amend else end
        end = attempt.conclude(end, durable=False)
    if not isinstance(run, Worker):
        final = launch.end() or final_end(launch, attempt, end)
        return final and run.conclude(final)
    if final := run.end() or launch.end() or sweep_ends.final_end(launch, run, attempt, end):
        final = run.conclude(final, durable=False)
        sweep_ends.settle(launch)
    return final


def final_end(launch: Launch, attempt: Attempt, end: End) -> End | None:
    """Return the end of a single job if this end of its attempt is the last, or else None."""
    job, every = launch.job, launch.attempts()
    is_shared = job.kind.batch and may_restart_in_place(job)
    free = [one.number for one in every if is_shared and _lacked_time(one)]
    if attempt.number in free:
        return None
    return retries.final_end(end, job.platform, len(every) - len(free))


def parents(launch: Launch) -> list[JobFolder]:
    """Return the jobs that this launch is to run after."""
    return [JobFolder(Path(folder)) for folder in launch.job.manifest.parents]


def _parent_end(parent: JobFolder, deadline: float) -> End | None:
    """Return a parent's end, waiting until `deadline` for it to become visible."""
    while "end.json" not in parent.current().names() and time.monotonic() < deadline:
        time.sleep(1)
    return parent.current().end()


def broken_chain(launch: Launch, *, all_over: bool = False) -> End | None:
    """Return this job's end if a job that it runs after has ended badly, or else None.

    `all_over` says that Slurm has let this job start, so every parent should have an end. A file
    system that caches may show that end late. A parent that still has none has not completed.
    """
    deadline = time.monotonic() + _VISIBLE_WITHIN * all_over
    # `ddpw clean` removes a completed parent only after its children have ended.
    for parent in (parent for parent in parents(launch) if parent.launches()):
        end = parent.current().end() or (_parent_end(parent, deadline) if all_over else None)
        if all_over and not end:
            return cancelled(
                f"Cancelled, because it was to run after job {parent.id} "
                f"({parent.manifest.name}), which had not completed {_VISIBLE_WITHIN} s after "
                f"Slurm started this one. Once it has, run `ddpw retry {launch.job.id}`."
            )
        if end and end.reason != "completed":
            why = f" {end.failure.message}" if end.failure else ""
            return cancelled(
                f"Cancelled, because it was to run after job {parent.id} "
                f"({parent.manifest.name}), which ended as {end.state}.{why}"
            )
    return None
