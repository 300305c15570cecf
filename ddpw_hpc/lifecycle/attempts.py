"""Opening and closing attempts, and deciding whether another follows, alike on every target."""

from __future__ import annotations

from pathlib import Path

from ..store import records, snapshots
from ..store.folder import Attempt, JobFolder, Launch, Run, Worker
from ..store.schema import Begin, End, Failure, cancelled
from . import retries, sweep_ends, verdict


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
        attempt.output.mkdir(parents=True)
    attempt.write("begin", begin)
    return attempt


def close(
    launch: Launch,
    run: Run,
    attempt: Attempt,
    status: int | None = None,
    reported: Failure | None = None,
) -> End | None:
    """Record how an attempt ended. Return the run's end, or None if another attempt is due."""
    platform = launch.job.platform
    end = attempt.end() or attempt.conclude(
        launch.end() or verdict.judge(verdict.gather(launch.job, run, attempt, status, reported)),
        durable=False,
    )
    if not isinstance(run, Worker):
        final = launch.end() or retries.final_end(end, platform, len(run.attempts()))
        return final and run.conclude(final)
    if final := run.end() or launch.end() or sweep_ends.final_end(launch, run, attempt, end):
        final = run.conclude(final, durable=False)
        sweep_ends.settle(launch)
    return final


def parents(launch: Launch) -> list[JobFolder]:
    """Return the jobs that this launch is to run after."""
    return [JobFolder(Path(folder)) for folder in launch.job.manifest.parents]


def broken_chain(launch: Launch, *, all_over: bool = False) -> End | None:
    """Return this job's end if a job that it runs after has ended badly, or else None.

    `all_over` says that Slurm has let this job start. Slurm does so however a sweep's workers have
    ended, so a parent sweep that has no end then counts as failed.
    """
    for parent in parents(launch):
        # `ddpw clean` removes a completed parent only after its children have ended.
        end = parent.current().end() if parent.launches() else None
        if all_over and not end and parent.launches() and parent.manifest.sweep:
            end = End("failed")
        if end and end.reason != "completed":
            why = f" {end.failure.message}" if end.failure else ""
            return cancelled(
                f"Cancelled, because it was to run after job {parent.id} "
                f"({parent.manifest.name}), which ended as {end.state}.{why}"
            )
    return None
