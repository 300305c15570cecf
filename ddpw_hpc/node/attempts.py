"""Opening and closing attempts, and deciding whether another follows, alike on every target."""

from __future__ import annotations

import dataclasses

from ..spec.platform import Platform
from ..spec.retry import DEFAULT_ATTEMPTS, DEFAULT_REASONS, Retry
from ..store import records
from ..store.folder import Attempt, JobFolder, Launch, Run
from ..store.schema import Begin, End, Failure, cancelled
from . import verdict


def open_next(launch: Launch, run: Run, begin: Begin) -> Attempt:
    last = run.last_attempt()
    attempt = run.attempt(last.number + 1 if last else launch.submission.first_attempt)
    with records.writing(attempt.path):
        attempt.output.mkdir(parents=True)
    attempt.write("begin", begin)
    return attempt


def final_end(end: End, platform: Platform, used: int) -> End | None:
    """The job's end if this attempt is its last; None if another follows."""
    retry = platform.retry or Retry(DEFAULT_ATTEMPTS, DEFAULT_REASONS)
    # A killed agent on a healthy node was most likely meant to die, or will be killed again.
    killed = platform.retry is None and end.failure is not None and end.failure.kind == "killed"
    if killed or end.reason not in (*retry.on, "requeued"):
        return end
    if used < retry.max_attempts:
        return None
    note = f"That was attempt {used} of at most {retry.max_attempts}; `retry` sets the bound."
    return dataclasses.replace(end, note=note)


def close(
    launch: Launch,
    run: Run,
    attempt: Attempt,
    status: int | None = None,
    reported: Failure | None = None,
) -> End | None:
    """Record how an attempt ended. Returns the run's end, or None if another attempt is due."""
    platform = launch.job.platform
    end = attempt.end() or attempt.conclude(
        launch.end() or verdict.judge(verdict.gather(platform, run, attempt, status, reported)),
        durable=False,
    )
    final = launch.end() or final_end(end, platform, len(run.attempts()))
    return final and run.conclude(final)


def parents(launch: Launch) -> list[JobFolder]:
    return [JobFolder(launch.job.path.parent / job) for job in launch.job.platform.after]


def broken_chain(launch: Launch) -> End | None:
    """The end of a job that waits for one that has ended badly."""
    for parent in parents(launch):
        # `ddpw clean` removes a completed parent only after its children have ended.
        end = parent.current().end() if parent.launches() else None
        if end and end.reason != "completed":
            why = f" {end.failure.message}" if end.failure else ""
            return cancelled(
                f"Cancelled, because it was to run after job {parent.id} "
                f"({parent.manifest.name}), which ended as {end.state}.{why}"
            )
    return None
