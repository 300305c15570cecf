"""From a JobSpec to a job: check it, write its folder, and only then ask the target."""

from __future__ import annotations

import dataclasses
import mmap
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..node import attempts, imports, processes, secrets, workers
from ..node.payload import Payload
from ..spec import checks
from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec
from ..spec.messages import plural, say
from ..spec.platform import summary, to_json
from ..spec.site import ALLOCATION, Site, is_queued
from ..store import records, runtime, snapshots, tree, trials
from ..store.folder import JobFolder, Launch
from ..store.home import Home, remove
from ..store.schema import Code, Manifest, Submission, SweepPlan
from ..targets import target_named
from . import config, sources
from .packing import Packer
from .status import status
from .trial_specs import SweepSpec, packed

if TYPE_CHECKING:
    from ..targets.slurm.planning import Offer

# Shorter values turn up in any pickle by chance.
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Request:
    """A JobSpec with the configuration applied."""

    spec: JobSpec
    site: Site
    store: Home
    profiles: dict[str, Any]
    parents: list[JobFolder]


def resolve(spec: JobSpec) -> Request:
    configured = config.Config.load()
    platform, site = configured.apply(spec.platform)
    if platform.target == ALLOCATION:
        from ..targets import allocation

        platform = allocation.filled(platform)
    parents = [Home.default().find(key) for key in platform.after]
    if parents:
        platform = platform.replace(after=[parent.id for parent in parents])
    spec = dataclasses.replace(spec, platform=platform)
    return Request(spec, site, config.store_for(site), configured.profiles, parents)


def check(spec: JobSpec) -> Request:
    """Refuse what cannot run."""
    if imports.importing_script:
        raise DdpwError(
            "A job was started while its own module was being imported on the node, which would "
            "never end. Put that call under `if __name__ == '__main__':`."
        )
    request = resolve(spec)
    target_named(spec.platform.target).check(request.spec.platform)
    return _with_partition(request)


def _with_partition(request: Request) -> Request:
    platform = request.spec.platform
    if platform.partition != "auto" or not is_queued(platform.target):
        return request
    from ..targets.slurm import planning, script

    name = planning.choose(platform, request.site, script.options(_imagined(request)))
    spec = dataclasses.replace(request.spec, platform=platform.replace(partition=name))
    return dataclasses.replace(request, spec=spec)


def describe(request: Request, job_id: str, code: Code, frozen_runtime: Path | str) -> Manifest:
    spec = request.spec
    return Manifest(
        id=job_id,
        name=spec.name,
        created=time.time(),
        kind=spec.kind,
        platform=to_json(spec.platform),
        argv=list(spec.command or sys.argv),
        cwd=os.getcwd(),
        python=sys.executable,
        runtime=str(frozen_runtime),
        code=code,
        site=request.site,
        profiles=request.profiles,
        parents=[str(parent.path) for parent in request.parents],
    )


def submit(
    spec: JobSpec,
    sweep: SweepSpec | None = None,
    *,
    attached: bool = False,
    finish_on_node: bool = True,
) -> JobFolder:
    """`attached`: a local job ends with this process. If this raises, nothing is queued or left."""
    job = prepare(spec, sweep, finish_on_node=finish_on_node)
    try:
        start(job, attached=attached)
    except Exception:  # Not Ctrl-C: the target may have the job, which its marker will then show.
        if not job.launches():
            remove(job.path)
        raise
    return job


def prepare(
    spec: JobSpec, sweep: SweepSpec | None = None, *, finish_on_node: bool = True
) -> JobFolder:
    """Write the job's folder. It becomes a job with `start`."""
    request = check(spec)
    job = request.store.new_job()
    try:
        _fill(job, request, sweep, finish_on_node)
    except BaseException:
        remove(job.path)
        raise
    return job


def _plan(spec: JobSpec, sweep: SweepSpec) -> SweepPlan:
    wanted = (
        None if sweep.parallelism is None else checks.whole(1)("parallelism", sweep.parallelism)
    )
    parallelism = target_named(spec.platform.target).parallelism(spec.platform, wanted)
    return SweepPlan(len(sweep.calls), parallelism, checks.flag("pack", sweep.pack))


def _fill(job: JobFolder, request: Request, sweep: SweepSpec | None, finish_on_node: bool) -> None:
    spec, home = request.spec, request.store
    plan, packer = _plan(spec, sweep) if sweep else None, Packer(spec.function or print)
    if sweep:
        trials.write_arguments(job, packed(sweep.calls, spec.function, packer))
    if spec.function is None:
        code = sources.for_command(spec, home)
    else:
        upon_finish = spec.platform.upon_finish if finish_on_node else None
        with records.replacing(job.payload) as file:
            packer.write(file, Payload(spec.function, spec.args, dict(spec.kwargs), upon_finish))
        code = sources.for_function(spec, packer, home)
    if code.own_copy and code.snapshot:
        snapshots.working_copy(Path(code.snapshot), job.work)
    with records.writing(job.checkpoints):
        job.checkpoints.mkdir()
    manifest = dataclasses.replace(
        describe(request, job.id, code, runtime.freeze(home)), sweep=plan
    )
    records.write_once(job.path / "job.json", manifest, durable=True)
    _check_secrets(job)


def _check_secrets(job: JobFolder) -> None:
    """Fail now for a secret that will be missing, or that is about to be stored."""
    platform = job.platform
    for name, reference in platform.secrets.items():
        try:
            value = os.fsencode(secrets.resolve({name: reference}, job.manifest.cwd)[name])
        except PlatformError:
            if platform.setup or (is_queued(platform.target) and reference.startswith("file:")):
                continue  # It may exist on the node alone.
            raise
        for path in job.path.iterdir() if len(value) >= _SHORTEST_SECRET else ():
            with suppress(OSError, ValueError), open(path, "rb") as file:
                if mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(value) >= 0:
                    raise DdpwError(
                        f"The value of the secret {name} is in the job's arguments, globals or "
                        f"env, where it would be stored. Read os.environ[{name!r}] in the task."
                    )


def add_launch(job: JobFolder, *, attached: bool, slot: int = 0) -> Launch:
    launches, earlier = job.launches(), job.attempts()
    first_attempt = earlier[-1].number + 1 if earlier else 0
    record = Submission(time.time(), first_attempt, processes.identify(os.getpid()), attached, slot)
    return job.add_launch(launches[-1].number + 1 if launches else 0, record)


def start(job: JobFolder, *, attached: bool = False, slot: int = 0) -> None:
    platform = job.platform
    launch = add_launch(job, attached=attached and not is_queued(platform.target), slot=slot)
    try:
        for parent in attempts.parents(launch):
            status(parent, fresh=True)  # Slurm refuses to wait for a job that it has forgotten.
        if broken := attempts.broken_chain(launch):
            launch.conclude(broken)
            return
        if job.manifest.sweep and (nothing_to_do := workers.finished(launch)):
            launch.conclude(nothing_to_do)
            return
        target_named(platform.target).start(launch)
    except Exception:
        if launch.handle() is None:
            remove(launch.path)
        raise
    if platform.verbose:
        handle = launch.handle()
        queued = f" is Slurm job {handle.slurm_id}" if handle and handle.slurm_id else ""
        plan = job.manifest.sweep
        each = (
            f"{plural(plan.count, 'trial')}, up to {plan.parallelism} at once, each "
            if plan
            else ""
        )
        say(
            f"{'sweep' if plan else 'job'} {job.id} ({job.manifest.name}){queued}: "
            f"{each}{summary(platform)}"
        )


def _imagined(request: Request, frozen_runtime: Path | str = "") -> Launch:
    """A launch that exists in memory only, to render or to ask about."""
    job = request.store.job("JOB_ID")
    root = tree.project_root(Path.cwd())
    vars(job)["manifest"] = describe(request, job.id, Code(root=str(root)), frozen_runtime)
    return job.launch(0)


def preview(spec: JobSpec) -> str:
    """The batch script that `submit` would hand to sbatch, but for the job's id."""
    from ..targets.slurm import catalogue, script, target

    request = _with_partition(resolve(spec))
    catalogue.warn_of_misspellings(request.spec.platform.slurm_additional_parameters)
    launch = _imagined(request, runtime.freeze(request.store))
    return script.render(launch, script.options(launch, target.dependencies(launch)))


def offers(spec: JobSpec) -> tuple[list[Offer], Site]:
    from ..targets.slurm import planning, script

    request = resolve(spec)
    target_named(spec.platform.target).check(request.spec.platform)
    return planning.offers(request.spec.platform, script.options(_imagined(request))), request.site
