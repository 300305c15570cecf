"""Making a held allocation, waiting for it, and releasing it."""

from __future__ import annotations

import dataclasses
from contextlib import closing, suppress

from ...spec.errors import DdpwError, JobNotFoundError, UnschedulableError
from ...spec.jobspec import JobSpec
from ...spec.messages import say
from ...spec.platform import Platform, to_json
from ...spec.retry import Retry
from ...spec.site import ALLOCATION
from ...spec.terms import Terms
from ...store import allocations
from ...store.folder import JobFolder, numbered
from ...store.home import Home
from ...store.schema import End
from ..config.settings import Config
from ..monitor import status
from ..monitor.wait import polls
from ..submit import job_request, submission

_ONLY_ITS_OWN = (
    *("name", "target", "timeout_min", "keep_alive", "after", "fallback_targets"),
    *("on_unschedulable", "partition", "slurm_additional_parameters"),
)
"""The fields that describe an allocation, and are no defaults for its runs."""
_ONLY_FOR_RUNS = ("preload", "hang_timeout", "timeout_seconds", "engine", "bind_cpus")


def allocate(platform: Platform, idle: float) -> JobFolder:
    """Submit a held allocation, and return it without waiting."""
    platform, home = platform.replace(name=platform.name or "dev"), Config.load().home
    with suppress(JobNotFoundError):
        if not status.status(other := allocations.find(home, str(platform.name))).end:
            raise DdpwError(
                f"The allocation {platform.name} exists already, as job {other.id}. Use it, "
                f"choose another --name, or end it with `ddpw release {platform.name}`."
            )
    if platform.allocation:
        raise DdpwError("An allocation cannot lie inside another. Name the new one with --name.")
    request = job_request.check(JobSpec(platform, "allocation", command=("allocate",)))
    placed = request.spec.platform
    if request.kind.rented or placed.target == ALLOCATION or request.places == []:
        reason = "an allocation can be held only on Slurm, on this machine or on one SSH host."
        raise UnschedulableError({placed.target: reason})
    if request.kind.locks_devices and placed.n_nodes > 1:
        raise UnschedulableError({placed.target: "an allocation on plain hosts has one node."})
    fields = {k: v for k, v in to_json(platform).items() if k not in _ONLY_ITS_OWN}
    dropped = dict.fromkeys(_ONLY_FOR_RUNS)
    own = placed.replace(**dropped, retry=Retry(1), source=False, tracking=False)
    spec = dataclasses.replace(request.spec, platform=own)
    places = request.places and [
        dataclasses.replace(place, platform=to_json(own)) for place in request.places
    ]
    job = submission.carry_out(
        dataclasses.replace(request, spec=spec, places=places, terms=Terms(idle, fields))
    )
    allocations.name(home, job)
    return job


def wait_until_ready(job: JobFolder) -> End | None:
    """Wait until every node of an allocation takes runs. Return its end if that comes first."""
    told = ""
    with closing(polls(job)) as looks:
        while (end := next(looks)) is None:
            attempt = job.current().last_attempt()
            if attempt and len(numbered(attempt.names(), "offer", ".json")) == job.platform.n_nodes:
                return None
            if not attempt and not told and (told := status.status(job).detail):
                say(told)
    return end


def release(home: Home, key: str) -> tuple[JobFolder, bool]:
    """End an allocation and its runs. Return it, and whether it was still held."""
    job = allocations.find(home, key)
    return job, status.cancel(job, "The allocation was released.")
