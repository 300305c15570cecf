"""Having a job's files on this machine before they are read. Only a mirror can lack any."""

from __future__ import annotations

from collections.abc import Iterable

from ...spec.errors import StoreError, UnreachableError
from ...spec.messages import warn
from ...store.changes import GROWING, LOGS
from ...store.folder import JobFolder

_warned: set[JobFolder] = set()


def bring(job: JobFolder, kind: str) -> None:
    """Logs and metrics out of reach are shown as far as they have come. Others are an error."""
    if not job.manifest.away:
        return
    from ...targets.remote import mirrors

    error = mirrors.bring(job.current(), kind)
    if error and kind not in GROWING:
        again = " Try again: the transfer goes on where it stopped."
        if isinstance(error, UnreachableError):
            raise UnreachableError(f"The {kind} of job {job.id} cannot be fetched. {error}{again}")
        raise StoreError(f"The {kind} of job {job.id} cannot be fetched. {error}")
    if error and kind == LOGS and job not in _warned:
        _warned.add(job)
        warn(f"the logs of job {job.id} may be behind. {error}")


def follow(job: JobFolder) -> None:
    """Let each look at the job bring its logs along."""
    if job.manifest.away:
        from ...targets.remote import mirrors

        mirrors.follow(job.current())


def look_ahead(jobs: Iterable[JobFolder], *, fresh: bool = False) -> None:
    """Before asking for the states of many jobs: one question to each machine covers them all."""
    away = []
    for job in jobs:
        try:
            if job.manifest.away and not job.current().end():
                away.append(job)
        except StoreError:  # Its own row will say so.
            continue
    if away:
        from ...targets.remote import mirrors

        mirrors.look_ahead(away, fresh=fresh)
