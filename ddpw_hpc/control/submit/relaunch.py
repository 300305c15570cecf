"""Running a finished job again."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...spec.errors import DdpwError, StoreError
from ...spec.site import LOCAL
from ...store.folder import JobFolder, Launch, LaunchExistsError
from ...store.schema import Manifest
from ...targets import target_of
from ..monitor import status
from . import revisions, submission

_PATIENCE = 60.0


def relaunch(
    job: JobFolder, changes: Mapping[str, Any] | None = None, *, refresh: bool = False
) -> None:
    """Add a launch to a job that has ended, once its last attempt has given up its nodes.

    It takes the number after the launch whose end it has checked. Of several callers that do so at
    once, one gets that number, and the others are told that the job has been retried already.

    `changes` are Platform fields, and `refresh` takes today's code.
    """
    try:
        _relaunch(job, changes or {}, refresh)
    except LaunchExistsError as error:  # It is the same refusal as for a job that is running.
        raise DdpwError(str(error)) from None
    except DdpwError:
        if job.fresh_launches():
            raise
        raise StoreError(
            f"Job {job.id} cannot be retried: it has been removed, by `ddpw clean` or by hand."
        ) from None


def _relaunch(job: JobFolder, changes: Mapping[str, Any], refresh: bool) -> None:
    last = status.every_launch(job)[-1]
    manifest = last.manifest
    report = status.of_launch(last, fresh=True)
    if report.end is None:
        already = " has been retried already, and" if last.number else ""
        raise DdpwError(
            f"Job {job.id}{already} is {report.state}. Only a job that has ended can be retried."
        )
    if manifest.sweep and report.end.reason == "completed":
        raise DdpwError(f"Every trial of sweep {job.id} has completed, so there is none to retry.")
    if manifest.in_process:
        raise DdpwError(
            f"Job {job.id} ran inside its caller, so neither its code nor its arguments were "
            "stored. Jobs from submit() and run() can be retried."
        )
    with following(last, revisions.checked(job, changes, refresh=refresh)) as ready:
        submission.start(job, last.number + 1, revised=ready)


@contextmanager
def following(last: Launch, revised: Manifest | None) -> Iterator[Manifest | None]:
    """Wait until another launch may follow one that has ended, and yield its manifest, if new."""
    job, manifest = last.job, last.manifest
    is_refreshed = revised and revised.code_folder != manifest.code_folder
    stored = () if is_refreshed else (manifest.runtime, manifest.code.snapshot)
    for needed in filter(None, () if manifest.away else (*stored, manifest.cwd)):
        if not os.path.isdir(needed):
            raise DdpwError(f"Job {job.id} cannot be retried: it needs {needed}, which is gone.")
    target = target_of(job)
    if not revised:
        target.check(job.platform)
    deadline = time.monotonic() + _PATIENCE
    while target.holds(last):  # Two attempts must not write checkpoints at once.
        if job.current() != last:
            break
        if time.monotonic() > deadline:
            raise DdpwError(
                f"The last attempt of job {job.id} has not let go of its nodes. Try again soon."
            )
        time.sleep(0.1 if job.platform.target == LOCAL else 2)
    with revisions.prepared(job, revised) as ready:
        yield ready
