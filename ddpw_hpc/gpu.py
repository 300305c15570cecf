"""Shorthands for jobs on rented boxes: `gpu.logs(job.id)` and `gpu.kill_all()`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .spec.errors import ProviderError

if TYPE_CHECKING:
    from .control.client import Client

__all__ = ["kill_all", "logs"]


def logs(job_id: str, *, follow: bool = False) -> None:
    """Print a job's output so far; with `follow`, until it ends."""
    from .control.job import Job
    from .control.monitor.logs import show

    job = Job.load(job_id)
    job.follow() if follow else show(job.logs().splitlines())


def kill_all(*, fetch: bool = True, client: Client | None = None) -> list[str]:
    """Cancel every job on a rented box, fetch its files, and delete the box.

    It returns the names of the deleted boxes. If a provider fails, it goes on with the others, and
    then raises a ProviderError that says what may be left. Files that are lost get a warning.
    """
    from .control.config.settings import Config
    from .targets.cloud import abandoned_boxes

    configured = Config.load(client)
    result = abandoned_boxes.kill_all(configured.home, configured.credentials.values(), fetch=fetch)
    if problems := result.problems():
        raise ProviderError("\n".join(problems))
    return result.deleted
