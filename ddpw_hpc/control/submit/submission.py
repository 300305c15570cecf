"""Turning a Request into a job, by writing its folder and only then asking the target."""

from __future__ import annotations

import dataclasses
import os
import time
from contextlib import AbstractContextManager, nullcontext

from ...lifecycle import attempts, sweep_ends
from ...machine import processes
from ...node.payload import Payload
from ...spec import checks, packing
from ...spec.errors import StoreError
from ...spec.jobspec import JobSpec
from ...spec.messages import plural, say
from ...spec.platform import summary
from ...store import growth, records, runtime, trials
from ...store.folder import JobFolder, Launch
from ...store.home import remove
from ...store.schema import Code, Manifest, Submission, SweepPlan
from ...targets import target_named, target_of
from ..bundle import origins, project_code
from ..bundle.pickler import TaskPickler
from ..bundle.secret_check import check_secrets
from ..bundle.sweep_spec import SweepSpec, packed, signature_of
from ..monitor import gpu_hold, wandb_link
from ..monitor.patience import sitting_out
from ..monitor.status import status
from . import job_request, refreshing
from .clean_marker import wait_for_cleans
from .job_request import Request


def submit(spec: JobSpec, sweep: SweepSpec | None = None, *, attached: bool = False) -> JobFolder:
    """Check a job, write its folder and start it. If this raises, nothing is queued or left.

    With `attached`, a local job ends with this process.
    """
    return carry_out(job_request.check(spec, sweep), attached=attached)


def carry_out(
    request: Request, *, attached: bool = False, finish_on_node: bool = True
) -> JobFolder:
    """Write a request's job folder, and start the job."""
    job = prepare(request, finish_on_node=finish_on_node)
    try:
        start(job, attached=attached)
    except Exception:
        # Ctrl-C keeps the folder: the target may have the job, which its marker will then show.
        if not job.launches():
            remove(job.path)
        raise
    return job


def prepare(request: Request, *, finish_on_node: bool = True) -> JobFolder:
    """Write the job's folder, and return it. Nothing runs until `start` is called."""
    job = request.store.new_job(listed_in=request.configured.home)
    gpu_hold.note_client(job, request.spec.client)
    try:
        wait_for_cleans(job)
        _fill(job, request, finish_on_node)
    except BaseException:
        remove(job.path)
        raise
    return job


def _plan(request: Request, sweep: SweepSpec, pickler: TaskPickler) -> SweepPlan:
    platform, wanted = request.spec.platform, request.parallelism
    if request.places is None:
        parallelism = target_named(platform.target, request.site).parallelism(platform, wanted)
    else:
        parallelism = sum(place.parallelism for place in request.places) or wanted or 0
        parallelism = parallelism or int(request.kind.rented)
    at_once = request.at_once if packing.lanes(platform) > 1 else None
    pack, signature = checks.flag("pack", sweep.pack), signature_of(request.spec, pickler)
    return SweepPlan(
        len(sweep.calls), parallelism, pack, at_once, signature, sweep.made_by, [*sweep.directions]
    )


def _fill(job: JobFolder, request: Request, finish_on_node: bool) -> None:
    spec, home, sweep = request.spec, request.store, request.sweep
    pickler = TaskPickler(spec.function or print)
    plan = _plan(request, sweep, pickler) if sweep else None
    away = request.places is not None
    if sweep and plan:
        trials.write_arguments(job.path, packed(sweep, plan.signature, pickler))
    if request.terms:
        draft = project_code.Draft(Code(), None, [], reads_dotenv=False)
    elif spec.function is None:
        draft = project_code.for_command(spec, away=away)
    else:
        upon_finish = spec.platform.upon_finish if finish_on_node else None
        with records.replacing(job.payload) as file:
            pickler.write(file, Payload(spec.function, spec.args, dict(spec.kwargs), upon_finish))
        draft = project_code.for_function(spec, pickler)
    draft = dataclasses.replace(draft, keys=request.configured.key_files)
    code = origins.freeze(draft, spec, job, home, away=away)
    records.make_folder(job.checkpoints)
    manifest = job_request.describe(request, job.id, code, "" if away else runtime.freeze(home))
    if request.places:
        job.settle_in(request.places)
    manifest = dataclasses.replace(manifest, sweep=plan, stores_none=True)
    records.write_once(job.path / "job.json", manifest, durable=True)
    check_secrets(job)


def add_launch(
    job: JobFolder,
    number: int = 0,
    *,
    attached: bool,
    slot: int = 0,
    revised: Manifest | None = None,
    first_trial: int = 0,
) -> Launch:
    """Add the launch with this number to a job, or raise LaunchExistsError."""
    earlier = job.attempts() if number else []
    first_attempt = earlier[-1].number + 1 if earlier else 0
    caller = processes.identify(os.getpid())
    record = Submission(time.time(), first_attempt, caller, attached, slot, revised, first_trial)
    launch = job.add_launch(number, record)
    gpu_hold.make_room(job)
    return launch


def start(
    job: JobFolder,
    number: int = 0,
    *,
    attached: bool = False,
    slot: int = 0,
    revised: Manifest | None = None,
) -> None:
    """Add launch `number` to a prepared or ended job, and hand it to the target.

    With `revised`, this launch and the later ones run under that manifest.
    """
    platform = (job.under(revised) if revised else job).platform
    is_attached = not platform.detach if job.kind.rented else attached and not job.kind.queued
    launch = add_launch(job, number, attached=is_attached, slot=slot, revised=revised)
    if begin(launch) and job.platform.verbose:
        _announce(launch)


def begin(launch: Launch) -> bool:
    """Hand a new launch to its target. Return False if it has ended without running there."""
    try:
        if launch.number and launch.job.manifest.sweep and not launch.job.manifest.away:
            growth.seal(launch.job.launch(launch.number - 1))
        if launch.number or launch.job.manifest.parents:
            _check_nothing_was_cleaned(launch)
            refreshing.discard_old_view(launch)
        for parent in (parent for parent in attempts.parents(launch) if parent.launches()):
            # Record the parent's end if it has one: Slurm refuses to wait for a forgotten job.
            status(parent, fresh=True)
        end = attempts.broken_chain(launch)
        if end := end or (sweep_ends.finished(launch) if launch.job.manifest.sweep else None):
            launch.conclude(end)
            return False
        # Once the target may have the job, giving up would leave it running with no caller.
        with _boxes(launch), sitting_out(launch.job):
            target_of(launch.job).start(launch)
    except Exception:
        if launch.handle() is None:
            remove(launch.path)
        raise
    # A cancel that came before the target had the job could not stop it.
    with sitting_out(launch.job):
        end = launch.listed(fresh=True).end()
    if end and end.reason == "cancelled":
        target_of(launch.job).stop(launch)
        return False
    return True


def _check_nothing_was_cleaned(launch: Launch) -> None:
    """Raise if this job is gone, or a job in `after` that it has yet to see complete."""
    job = launch.job
    wait_for_cleans(job)
    if launch not in job.fresh_launches():
        raise StoreError(f"The job folder {job.path} was removed while the job was being started.")
    own = job.manifest
    for needed in filter(None, (own.runtime, own.code.snapshot) if own.revision else ()):
        if not own.away and not os.path.isdir(needed):
            raise StoreError(f"{needed} was removed while job {job.id} was being retried.")
    gone = [parent.id for parent in attempts.parents(launch) if not parent.launches()]
    if gone and not job.has_begun():
        raise StoreError(
            f"Job {job.id} was to run after job {', '.join(gone)}, which has been removed, so it "
            "is not known whether that completed. Submit it anew, without that job in `after`."
        )


def _boxes(launch: Launch) -> AbstractContextManager[None]:
    if not launch.job.kind.rented:
        return nullcontext()
    from ..cloud.rental import boxes_for

    return boxes_for(launch)


def _announce(launch: Launch) -> None:
    job, handle = launch.job, launch.handle()
    queued = f" is Slurm job {handle.slurm_id}" if handle and handle.slurm_id else ""
    plan, each = job.manifest.sweep, ""
    if plan:
        count = trials.count_of(job)
        most = min(plan.parallelism * packing.lanes(job.platform), plan.at_once or count)
        at_once = f"up to {most} at once, " if 0 < most < count else ""
        each = f"{plural(count, 'trial')}, {at_once}each "
    what = summary(job.platform.replace(target=job.where))
    noun = "sweep" if plan else "allocation" if job.manifest.terms else "job"
    say(f"{noun} {job.id} ({job.manifest.name}){queued}: {each}{what}")
    if (run := wandb_link.describe(job)) and run["url"]:
        say(f"Weights & Biases: {run['url']}")
