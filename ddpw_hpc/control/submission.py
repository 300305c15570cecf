"""From a JobSpec to a job: check it, write its folder, and only then ask the target."""

from __future__ import annotations

import dataclasses
import mmap
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..node import attempts, imports, processes, secrets, workers
from ..node.payload import Payload
from ..spec import checks
from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec
from ..spec.messages import plural, say
from ..spec.platform import summary, to_json
from ..store import records, runtime, snapshots, trials
from ..store.folder import JobFolder, Launch
from ..store.home import Home
from ..store.schema import Code, Manifest, Submission, SweepPlan
from ..targets import target_named
from . import sources
from .packing import Packer
from .status import status
from .trial_specs import SweepSpec, packed

# Shorter values turn up in any pickle by chance.
_SHORTEST_SECRET = 8


def check(spec: JobSpec, home: Home) -> JobSpec:
    """Refuse what cannot run. Returns the spec with the jobs in `after` given by their full ids."""
    if imports.importing_script:
        raise DdpwError(
            "A job was started while its own module was being imported on the node, which would "
            "never end. Put that call under `if __name__ == '__main__':`."
        )
    target_named(spec.platform.target).check(spec.platform)
    if not spec.platform.after:
        return spec
    parents = [home.find(key).id for key in spec.platform.after]
    return dataclasses.replace(spec, platform=spec.platform.replace(after=parents))


def describe(spec: JobSpec, job_id: str, code: Code, frozen_runtime: Path | str) -> Manifest:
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
            discard(job.path)
        raise
    return job


def prepare(
    spec: JobSpec, sweep: SweepSpec | None = None, *, finish_on_node: bool = True
) -> JobFolder:
    """Write the job's folder. It becomes a job with `start`."""
    home = Home.default()
    spec = check(spec, home)
    job = home.new_job()
    try:
        _fill(job, spec, sweep, home, finish_on_node)
    except BaseException:
        discard(job.path)
        raise
    return job


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _plan(spec: JobSpec, sweep: SweepSpec) -> SweepPlan:
    wanted = (
        None if sweep.parallelism is None else checks.whole(1)("parallelism", sweep.parallelism)
    )
    parallelism = target_named(spec.platform.target).parallelism(spec.platform, wanted)
    return SweepPlan(len(sweep.calls), parallelism, checks.flag("pack", sweep.pack))


def _fill(
    job: JobFolder, spec: JobSpec, sweep: SweepSpec | None, home: Home, finish_on_node: bool
) -> None:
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
    manifest = dataclasses.replace(describe(spec, job.id, code, runtime.freeze(home)), sweep=plan)
    records.write_once(job.path / "job.json", manifest, durable=True)
    _check_secrets(job)


def _check_secrets(job: JobFolder) -> None:
    """Fail now for a secret that will be missing, or that is about to be stored."""
    platform = job.platform
    for name, reference in platform.secrets.items():
        try:
            value = os.fsencode(secrets.resolve({name: reference}, job.manifest.cwd)[name])
        except PlatformError:
            if platform.setup or (platform.target != "local" and reference.startswith("file:")):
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
    launch = add_launch(job, attached=attached and platform.target == "local", slot=slot)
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
            discard(launch.path)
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


def preview(spec: JobSpec) -> str:
    """The batch script that `submit` would hand to sbatch, but for the job's id."""
    from ..targets.slurm import script

    home = Home.default()
    job = home.job("JOB_ID")
    vars(job)["manifest"] = describe(spec, job.id, Code(), runtime.freeze(home))
    launch = job.launch(0)
    return script.render(launch, script.options(launch))
