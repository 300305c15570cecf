"""Running a rank inside its caller, where `breakpoint()` works."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from ...lifecycle import attempts, failures
from ...machine import processes
from ...machine.secrets import Mask
from ...node import context
from ...node.common import libraries, rendezvous
from ...node.payload import Payload
from ...node.rank import rank_variables, task_call
from ...node.rank.log_writer import Log, log_paths
from ...spec.jobspec import JobSpec
from ...spec.messages import say
from ...spec.platform import Platform, summary
from ...spec.site import LOCAL
from ...store import records
from ...store.folder import Attempt, JobFolder, Launch
from ...store.schema import Begin, End, Failure, Handle, cancelled
from ..bundle import origins
from ..job import Job, error_for
from ..submit import job_request, submission

_NEED_THE_AGENT = (
    "setup",
    "env",
    "secrets",
    "interpreter",
    "preload",
    "timeout_min",
    "timeout_seconds",
    "hang_timeout",
    "retry",
    "after",
    "bind_cpus",
    "auto_resume",
    "allocation",
    "pdb",
)


def fits(platform: Platform) -> bool:
    """Whether a job can run inside its caller, as one local rank that needs no agent."""
    dist = sys.modules.get("torch.distributed")
    has_group = bool(dist and dist.is_available() and dist.is_initialized())
    options = any(getattr(platform, name) for name in _NEED_THE_AGENT) or isinstance(
        platform.source, str
    )
    alone = platform.world_size == 1 and platform.engine != "ray"
    return platform.target == LOCAL and alone and not options and not has_group


def record(request: job_request.Request, job: JobFolder) -> Launch:
    """Write the folder of a job that has no agent, snapshot or payload, and return its launch."""
    code = origins.in_process(request.spec, job)
    manifest = dataclasses.replace(
        job_request.describe(request, job.id, code, ""), in_process=True, stores_none=True
    )
    records.write(job.path / "job.json", manifest)
    job.checkpoints.mkdir()
    launch = submission.add_launch(job, attached=True)
    launch.adopt(Handle(process=processes.identify(os.getpid())))
    libraries.record(launch)
    if job.platform.verbose:
        say(f"job {job.id} ({manifest.name}): {summary(job.platform)}, with no agent")
    return launch


def run(request: job_request.Request) -> Job:
    job = request.store.new_job(listed_in=request.configured.home)
    launch, final = record(request, job), None
    while final is None:
        attempt = attempts.open_next(launch, launch, Begin(time.time()))
        with rendezvous.reserve_port(job.platform.master_port, listen=False, public=False) as port:
            master = rank_variables.Master(rendezvous.LOOPBACK, port.getsockname()[1])
            environment = rank_variables.for_rank(job, attempt, master, 0)
            cause = run_rank(request.spec, launch, attempt, environment, attempt.conclude)
        final = attempts.close(launch, launch, attempt)
    if final.reason != "completed":
        raise error_for(Job(job), final) from cause
    return Job(job)


def run_rank(
    spec: JobSpec,
    launch: Launch,
    attempt: Attempt,
    environment: dict[str, str],
    ended: Callable[[End], object],
) -> BaseException | None:
    """Call the function as one rank, and return the exception that made it fail, if any.

    `ended` is called with the rank's end before the process group is left.
    """
    assert spec.function is not None
    call, rank = Payload(spec.function, spec.args, dict(spec.kwargs)), int(environment["RANK"])
    hidden = [environment[name] for name in spec.platform.secrets]
    with _as_rank(environment), _logged(launch.job, attempt, rank, hidden) as log:
        try:
            task_call.store_result(attempt, rank, _value(spec, call, attempt))
        except context.Requeue:
            ended(End("requeued", Failure("requeued", "The task asked to be requeued.")))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "BdbQuit":
                launch.conclude(
                    attempt.conclude(cancelled("The job was interrupted in its caller."))
                )
                raise
            failure = Mask(hidden).failure(failures.from_exception(error, rank))
            log.write(failure.traceback.encode(errors="replace"))
            ended(End("failed", failure))
            return error
        else:
            ended(End("completed"))
        finally:
            task_call.leave_process_group()
    return None


def _value(spec: JobSpec, call: Payload, attempt: Attempt) -> object:
    """Call the function and return its value, which is None if it exits with code 0."""
    try:
        if spec.kind == "wrapper":
            return task_call.call_wrapped(call, spec.platform, attempt, lambda: None)
        return task_call.call_remote(call, spec.platform, lambda: None)
    except SystemExit as error:
        if isinstance(error, context.Requeue) or not failures.is_clean_exit(error):
            raise
        return None


@contextmanager
def _as_rank(environment: dict[str, str]) -> Iterator[None]:
    ours = environment | {"DDPW_BOARD": ""}
    before = {name: os.environ.get(name) for name in ours}
    os.environ.update(ours)
    outer = context.replace_context(context.Context())
    try:
        yield
    finally:
        context.replace_context(outer)
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


class _Tee:
    """A text stream that also writes to the job's log.

    `log` is set to None when the job ends, because a logger may keep the stream for longer.
    """

    def __init__(self, stream: Any, log: Log) -> None:
        self._stream = stream
        self.log: Log | None = log

    def write(self, text: str) -> Any:
        if self.log:
            self.log.write(text.encode(errors="replace"))
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _logged(job: JobFolder, attempt: Attempt, rank: int, hidden: list[str]) -> Iterator[Log]:
    paths = log_paths(job, attempt, rank)
    with records.writing(paths[-1]):
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
    log = Log(paths, hidden)
    out, error = _Tee(sys.stdout, log), _Tee(sys.stderr, log)
    try:
        with redirect_stdout(out), redirect_stderr(error):
            yield log
    finally:
        out.log = error.log = None
        log.close()
