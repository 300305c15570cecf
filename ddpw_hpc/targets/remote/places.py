"""Addressing a job's folder on one of its machines."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from ...machine import secrets
from ...spec.errors import DdpwError, PlatformError
from ...spec.platform import Platform
from ...store.folder import JobFolder
from ...store.schema import Place
from ...transport.session import Session, session, side_by_side

T = TypeVar("T")


def session_of(place: Place) -> Session:
    return session(place.address, place.python)


def reference(job: JobFolder, place: Place) -> dict[str, Any]:
    """Return the name and job store by which the far end finds the job."""
    name = f"{job.id}.{place.part.index}" if place.part else job.id
    return {"name": name, "root": place.site.job_root}


def ask(job: JobFolder, place: Place, operation: str, /, **arguments: Any) -> Any:
    return session_of(place).ask(operation, job=reference(job, place), **arguments)


def on_each(places: Iterable[Place], work: Callable[[Place], T]) -> list[T | DdpwError]:
    """Run `work` for all places at once, and return each one's result or error."""
    return side_by_side(partial(work, place) for place in places)


def on_all(places: Iterable[Place], work: Callable[[Place], T]) -> list[T]:
    """Run `work` for all places at once. When all have finished, raise the first error, if any."""
    outcomes = on_each(places, work)
    for outcome in outcomes:
        if isinstance(outcome, DdpwError):
            raise outcome
    return outcomes  # type: ignore[return-value]


def secrets_here(job: JobFolder, place: Place) -> dict[str, str]:
    """Return the job's secrets that this machine has. The rest are looked up where the job runs."""
    found: dict[str, str] = {}
    for name, where in Platform(**place.platform).secrets.items():
        try:
            cwd = job.manifest.cwd if os.path.isdir(job.manifest.cwd) else "/"
            found |= secrets.resolve({name: where}, cwd)
        except PlatformError:
            continue
    return found
