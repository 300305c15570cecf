"""Fetching the files of a job that is away into its mirror, before they are read."""

from __future__ import annotations

from collections.abc import Iterable

from ...spec.errors import StoreError, UnreachableError
from ...spec.messages import warn
from ...store.changes import GROWING, LOGS
from ...store.file_choice import FileChoice
from ...store.folder import JobFolder

_warned: set[JobFolder] = set()


def bring(
    job: JobFolder, kind: str, *, again: bool = False, choice: FileChoice | None = None
) -> bool:
    """Fetch one kind of a job's files, if the job is away, and return whether that worked.

    A failure raises an error, except for logs and metrics, which are shown as far as they came.
    `again` is for a file that should have come and has not: nothing is taken to be up to date.
    With a `choice`, only those outputs or checkpoints come, and the progress is shown.
    """
    if not job.manifest.away:
        return True
    from ...targets.remote import mirrors
    from ...targets.remote.transfer import Transfer

    transfer = Transfer(f"the {kind}", choice) if choice else None
    error = mirrors.bring(job.current(), kind, again=again, transfer=transfer)
    if error and kind not in GROWING:
        hint = " Try again: the transfer goes on where it stopped."
        if isinstance(error, UnreachableError):
            raise UnreachableError(f"The {kind} of job {job.id} cannot be fetched. {error}{hint}")
        raise StoreError(f"The {kind} of job {job.id} cannot be fetched. {error}")
    if error and kind == LOGS and job not in _warned:
        _warned.add(job)
        warn(f"the logs of job {job.id} may be behind. {error}")
    return not error


def follow(job: JobFolder) -> None:
    """Make each later poll of a job that is away fetch its new logs too."""
    if job.manifest.away:
        from ...targets.remote import mirrors

        mirrors.follow(job.current())


def look_ahead(jobs: Iterable[JobFolder], *, fresh: bool = False) -> None:
    """Prefetch the states of the jobs that are away, with one request to each machine."""
    away = []
    for job in jobs:
        try:
            if job.manifest.away and not job.current().end():
                away.append(job)
        except StoreError:  # The error is reported when that job's own state is read.
            continue
    if away:
        from ...targets.remote import mirrors

        mirrors.look_ahead(away, fresh=fresh)
