"""Turning a JobSpec into a Request, by applying the configuration and choosing a target."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...node.common import project_imports
from ...spec import checks, packing
from ...spec.errors import DdpwError, UnschedulableError
from ...spec.jobspec import JobSpec
from ...spec.kinds import Kind, kind_of
from ...spec.messages import say, warn
from ...spec.platform import Platform, to_json
from ...spec.site import ALLOCATION, LOCAL, REMOTE, Site
from ...spec.terms import Terms
from ...store import tree
from ...store.folder import JobFolder
from ...store.home import Home, store_for
from ...store.schema import Away, Code, Manifest, Place
from ...targets import batch_target, target_named
from ..bundle.sweep_spec import SweepSpec
from ..cloud import fallback
from ..config.settings import Config
from ..monitor.status import status
from ..placement import survey
from . import in_allocation


@dataclass(frozen=True)
class Request:
    """A JobSpec with the configuration applied and a target chosen, before its folder exists."""

    spec: JobSpec
    site: Site
    configured: Config
    parents: list[JobFolder]
    sweep: SweepSpec | None = None
    places: list[Place] | None = None
    """The job's places: None if it needs no SSH, and empty until it has a target or its boxes."""
    terms: Terms | None = None

    @property
    def kind(self) -> Kind:
        return kind_of(self.spec.platform.target, self.site)

    @property
    def is_tied(self) -> bool:
        """Whether it runs on rented boxes, and ends with its caller."""
        return self.kind.rented and not self.spec.platform.detach

    @property
    def store(self) -> Home:
        """The job store on this machine that gets the job's folder, or its mirror if it is away."""
        return self.configured.home if self.places is not None else self._own_store

    @property
    def _own_store(self) -> Home:
        return store_for(self.site) if self.site.job_root else self.configured.home

    @property
    def parallelism(self) -> int | None:
        """The number of workers that the trials at once need, if that was given."""
        at_once, lanes = self.at_once, packing.lanes(self.spec.platform)
        return at_once and math.ceil(at_once / lanes)

    @property
    def at_once(self) -> int | None:
        wanted = self.sweep.parallelism if self.sweep else None
        return None if wanted is None else checks.whole(1)("parallelism", wanted)


def _bare(spec: JobSpec, sweep: SweepSpec | None) -> Request:
    configured = Config.load(spec.client)
    if packing.lanes(spec.platform) > 1 and not sweep:  # One Platform may serve for both.
        platform = spec.platform.replace(**dict.fromkeys(packing.FIELDS))
        spec = dataclasses.replace(spec, platform=platform)
    elif packing.lanes(spec.platform) > 1 and sweep and not sweep.pack:
        raise DdpwError(f"pack=False contradicts {' and '.join(packing.FIELDS)}. Give one of them.")
    parents = [configured.home.find(key) for key in spec.platform.after]
    if parents:
        platform = spec.platform.replace(after=[parent.id for parent in parents])
        spec = dataclasses.replace(spec, platform=platform)
    return Request(spec, Site(), configured, parents, sweep)


def _at(request: Request, platform: Platform, site: Site, places: list[Place] | None) -> Request:
    spec = dataclasses.replace(request.spec, platform=platform)
    return dataclasses.replace(request, spec=spec, site=site, places=places)


def _as_named(request: Request) -> Request:
    platform, site = request.configured.apply(request.spec.platform)
    places = [survey.place_of(platform, site, request.parallelism)] if site.host else None
    return _at(request, platform, site, places)


def _rented(request: Request, name: str) -> Request:
    from ...targets.cloud import terms

    platform, site = request.configured.apply(request.spec.platform.replace(target=name))
    terms.check(platform, is_sweep=request.sweep is not None)
    for parent in request.parents:
        if not status(parent).end:
            reason = f"after names job {parent.id}, which has not ended. A box would wait for pay."
            raise UnschedulableError({name: reason})
    return _at(request, platform, site, [])


def _in_allocation(request: Request) -> Request:
    platform, site, holder = in_allocation.filled(request.configured, request.spec.platform)
    if sweep := request.sweep:
        workers = in_allocation.workers_that_fit(holder, platform)
        at_once = request.at_once or workers * packing.lanes(platform)
        request = dataclasses.replace(
            request, sweep=dataclasses.replace(sweep, parallelism=at_once)
        )
    places = [
        dataclasses.replace(
            place, platform=to_json(platform), site=site, parallelism=request.parallelism or 1
        )
        for place in holder.places()
    ]
    return _at(request, platform, site, places or None)


def resolve(spec: JobSpec) -> Request:
    """Return a Request for the target that the spec names, whether or not the job fits there."""
    return _as_named(_bare(spec, None))


def placed(spec: JobSpec, sweep: SweepSpec | None = None) -> Request:
    """Choose a job's target, probing and asking clouds as needed, and return its Request."""
    if spec.platform.allocation:
        return _in_allocation(_bare(spec, sweep))
    request = _chosen(_bare(spec, sweep))
    if request.spec.platform.target != ALLOCATION:
        return request
    from ...targets import allocation

    platform = allocation.filled(request.spec.platform, is_packed=bool(sweep and sweep.pack))
    return _at(request, platform, request.site, request.places)


def _chosen(request: Request) -> Request:
    sweep = request.sweep
    asked, configured = request.spec.platform, request.configured
    may_wait = asked.on_unschedulable == "queue"
    if all(map(configured.is_cloud, (asked.target, *asked.fallback_targets))):
        return _rented(request, asked.target)
    if not survey.has_choice(asked) and (asked.target in configured.names() or not may_wait):
        named = _as_named(request)
        if not survey.needs_probe(named.spec.platform, named.site):
            return named
    trials = len(sweep.calls) if sweep else None
    placement, sites = survey.survey(configured, asked, trials, request.parallelism)
    cloud, refusals = fallback.cloud_instead(configured, asked, placement)
    if cloud:
        return _rented(request, cloud)
    if not placement.shares:
        placement = dataclasses.replace(placement, reasons=placement.reasons | refusals)
        names = [n for n in (asked.target, *asked.fallback_targets) if not configured.is_cloud(n)]
        # Only a target behind SSH can be given a job later.
        may_come = any(n == REMOTE or n not in sites or sites[n].host for n in names)
        if not may_wait or not may_come:
            raise UnschedulableError(placement.reasons)
        say(f"the job waits for a target that fits.\n{UnschedulableError(placement.reasons)}")
        return _at(
            request, asked.replace(target=REMOTE) if asked.target == LOCAL else asked, Site(), []
        )
    first = placement.shares[0]
    site = sites[first.name]
    places = survey.places_of(placement.shares, sites) if site.host else None
    return _at(request, first.platform, site, places)


def check(spec: JobSpec, sweep: SweepSpec | None = None) -> Request:
    """Place a job and return its Request, or raise if the job cannot run."""
    if project_imports.importing_script:
        raise DdpwError(
            "A job was started while its own module was being imported on the node, which would "
            "never end. Put that call under `if __name__ == '__main__':`."
        )
    request = placed(spec, sweep)
    platform = request.spec.platform
    if platform.world_size > 1 and spec.command:
        _check_mpi(request)
    if request.places is not None:
        return request
    target_named(platform.target, request.site).check(platform)
    if platform.engine == "ray":
        _check_ray(platform)
    for parent in request.parents:
        if parent.manifest.away and not parent.current().end():
            reason = f"after names job {parent.id}, which runs elsewhere. Wait for it first."
            raise UnschedulableError({platform.target: reason})
    if platform.partition != "auto" or not request.kind.batch:
        return request
    partition = batch_target(platform.target, request.site).choose_partition(
        draft_manifest(request)
    )
    chosen = platform.replace(partition=partition)
    return _at(request, chosen, request.site, None)


def _check_mpi(request: Request) -> None:
    """Refuse an MPI program now, if this machine can tell, instead of after a wait in the queue.

    The nodes check again, and only they know whether srun offers a lone rank on each node a world.
    """
    from ...node.common import mpi_programs, mpi_uses

    spec, platform = request.spec, request.spec.platform
    if not mpi_programs.would_be_alone(platform, as_slurm_tasks=False):
        return
    uses = list(mpi_uses.find(mpi_programs.words_of(spec.kind, spec.command)))
    certain = [what for what, is_certain in uses if is_certain]
    if certain and not (request.kind.in_scheduler and platform.n_procs_per_node == 1):
        raise DdpwError(mpi_programs.explanation(certain[0], platform))
    if uses and not certain and spec.kind == "command":  # The nodes do not see a command's imports.
        warn(mpi_programs.explanation(f"{uses[0][0]} on some paths", platform))


def _check_ray(platform: Platform) -> None:
    """Refuse a job if Ray is missing from this Python.

    The check is skipped if the job may get another Python, because then only its nodes can tell.
    """
    from ...machine import processes
    from ...node.common import ray_setup

    if platform.setup or platform.interpreter or platform.template or "PYTHONPATH" in platform.env:
        return
    if why := ray_setup.missing(processes.host()):
        raise UnschedulableError({platform.target: why})


def describe(request: Request, job_id: str, code: Code, frozen_runtime: Path | str) -> Manifest:
    """Return the manifest for a request."""
    spec, files = request.spec, request.configured.sources
    fields: dict[str, Any] = to_json(spec.platform)
    return Manifest(
        id=job_id,
        name=spec.name,
        created=time.time(),
        kind=spec.kind,
        platform=fields,
        argv=list(spec.command or sys.argv),
        cwd=os.getcwd(),
        python=sys.executable,
        runtime=str(frozen_runtime),
        code=code,
        site=request.site,
        profiles=request.configured.profiles,
        parents=[str(parent.path) for parent in request.parents],
        terms=request.terms,
        away=None if request.places is None else Away(list(map(str, files))),
    )


def draft_manifest(request: Request) -> Manifest:
    """Return a manifest with a placeholder id, for asking the scheduler without submitting."""
    if request.places is not None:
        return dataclasses.replace(describe(request, "JOB_ID", Code(), ""), parents=[], away=None)
    return describe(request, "JOB_ID", Code(root=str(tree.project_root(Path.cwd()))), "")
