"""The ways to call a function on a Platform: start it, submit it, or run it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from ...machine import slurm_job
from ...spec.errors import DdpwError
from ...spec.jobspec import JobSpec
from ...spec.kinds import is_queued
from ...spec.messages import say
from ...spec.platform import given_fields
from ...spec.site import ALLOCATION, LOCAL
from ...store.folder import Attempt, JobFolder
from ...store.records import names_in
from ...store.schema import End
from ..bundle.sweep_spec import SweepSpec
from ..job import Job, error_for, raise_unless_completed
from ..monitor.wait import follow
from ..monitor.wait import wait as wait_for
from ..reports import explanation
from ..submit import job_request, submission
from ..sweep import Sweep


def submit(spec: JobSpec) -> Job:
    return Job(submission.submit(spec))


def submit_sweep(spec: JobSpec, sweep: SweepSpec, *, attached: bool = False) -> Sweep:
    return Sweep(submission.submit(spec, sweep, attached=attached))


def joins(spec: JobSpec) -> bool:
    """Whether srun has already started this process once per rank, so that it must join the job.

    Starting the job from each of those processes would multiply it.
    """
    is_here = not is_queued(spec.platform.target) and not spec.platform.allocation
    return slurm_job.started_per_rank() and (spec.kind == "wrapper" or is_here)


def start(spec: JobSpec) -> Job:
    """Start a job. Return at once if it goes to a queue, and wait for it if it is local or tied."""
    if joins(spec):
        return _join(spec)
    request = job_request.check(spec)
    if request.is_tied:
        return _attend(request, stream_logs=True)
    if request.kind.queued:
        return Job(submission.carry_out(request))
    from . import in_process  # It loads most of what a node does.

    if in_process.fits(request.spec.platform):
        job = in_process.run(request)
        _finish(spec)
        return job
    return _attend(request, stream_logs=True)


def run(spec: JobSpec, *, stream_logs: bool) -> Any:
    job = _join(spec) if joins(spec) else _attend(job_request.check(spec), stream_logs=stream_logs)
    return job.result()


def attend_command(
    spec: JobSpec, onlooker: Callable[[JobFolder], Callable[[Attempt], object]] | None = None
) -> tuple[JobFolder, End]:
    """Run a script or a command to its end, with its logs on standard output.

    `onlooker` is given the job, and returns what to call at each look at its latest attempt.
    """
    platform = spec.platform
    if (
        slurm_job.in_own_allocation()
        and not platform.allocation
        and "target" not in given_fields(platform)
        and platform.target == LOCAL
    ):
        spec = dataclasses.replace(spec, platform=platform.replace(target=ALLOCATION))
    if joins(spec):
        from .srun_rank import join

        return join(spec)[:2]
    job = submission.submit(spec, attached=True)
    return job, follow(job, on_look=onlooker(job)) if onlooker else follow(job)


def run_command(spec: JobSpec, *, wait: bool, stream_logs: bool) -> Job:
    job = Job(folder := submission.submit(spec, attached=not spec.platform.detach))
    if wait:
        _say_unless_completed(folder, follow(folder) if stream_logs else wait_for(folder))
    return job


def _say_unless_completed(job: JobFolder, end: End) -> None:
    if end.reason != "completed":
        say(f"job {job.id} ({job.manifest.name}) {explanation.ending(job, end)}")


def launch(spec: JobSpec) -> int:
    """Run the job of a script that submits itself, and return the code to exit with."""
    try:
        job, end = attend_command(spec)
    except KeyboardInterrupt:
        return 130
    _say_unless_completed(job, end)
    try:
        outputs = Job(job).output_dir
    except DdpwError as error:
        say(f"{error} `ddpw fetch {job.id}` brings them.")
        return end.exit_code or 1
    if job.platform.verbose and names_in(outputs):
        say(f"the outputs of job {job.id} are in {outputs}")
    return end.exit_code


def _attend(request: job_request.Request, *, stream_logs: bool) -> Job:
    """Start a job, wait for it, and raise unless it completes."""
    is_local = not request.kind.queued
    folder = submission.carry_out(request, attached=True, finish_on_node=not is_local)
    job = Job(folder)
    raise_unless_completed(job, follow(folder) if stream_logs else wait_for(folder))
    if is_local:
        _finish(request.spec)
    return job


def _join(spec: JobSpec) -> Job:
    from .srun_rank import join

    folder, end, cause = join(spec)
    if end.reason != "completed":
        error = error_for(Job(folder), end)
        raise error from cause or error.__cause__
    if slurm_job.task_index() == 0:
        _finish(spec)
    return Job(folder)


def _finish(spec: JobSpec) -> None:
    """Call `upon_finish` in this process.

    As in DDPW, it runs in the caller if that waits for a job on this machine, and otherwise on rank
    0.
    """
    if spec.platform.upon_finish:
        spec.platform.upon_finish()
