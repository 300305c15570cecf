"""The ways to call a function on a Platform: start it, submit it, or run it."""

from __future__ import annotations

from typing import Any

from ..spec.jobspec import JobSpec
from . import submission
from .job import Job, follow, raise_unless_completed, wait
from .sweep import Sweep
from .trial_specs import SweepSpec


def submit(spec: JobSpec) -> Job:
    return Job(submission.submit(spec))


def submit_sweep(spec: JobSpec, sweep: SweepSpec, *, attached: bool = False) -> Sweep:
    return Sweep(submission.submit(spec, sweep, attached=attached))


def start(spec: JobSpec) -> Job:
    if spec.platform.target != "local":
        return submit(spec)
    from . import in_process  # It loads most of what a node does.

    if in_process.fits(spec.platform):
        job = in_process.run(spec)
        _finish(spec)
        return job
    return _attend(spec, stream_logs=True)


def run(spec: JobSpec, *, stream_logs: bool) -> Any:
    return _attend(spec, stream_logs=stream_logs).result()


def _attend(spec: JobSpec, *, stream_logs: bool) -> Job:
    is_local = spec.platform.target == "local"
    folder = submission.submit(spec, attached=True, finish_on_node=not is_local)
    job = Job(folder)
    raise_unless_completed(job, follow(folder) if stream_logs else wait(folder))
    if is_local:
        _finish(spec)
    return job


def _finish(spec: JobSpec) -> None:
    """As in DDPW: in the caller if it waits on this machine, and otherwise on rank 0."""
    if spec.platform.upon_finish:
        spec.platform.upon_finish()
