"""Running a single local rank inside its caller, where `breakpoint()` works."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from ..node import attempts, context, failures, processes, rendezvous, task, variables
from ..node.output import Log, log_paths
from ..node.payload import Payload
from ..spec.jobspec import JobSpec
from ..spec.messages import say
from ..spec.platform import Platform, summary
from ..store import records
from ..store.folder import Attempt, JobFolder
from ..store.home import Home
from ..store.schema import Begin, Code, End, Failure, Handle, cancelled
from . import submission
from .job import Job, error_for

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
)


def fits(platform: Platform) -> bool:
    dist = sys.modules.get("torch.distributed")
    has_group = bool(dist and dist.is_available() and dist.is_initialized())
    options = any(getattr(platform, name) for name in _NEED_THE_AGENT) or isinstance(
        platform.source, str
    )
    return platform.target == "local" and platform.world_size == 1 and not options and not has_group


def run(spec: JobSpec) -> Job:
    home = Home.default()
    spec = submission.check(spec, home)
    job = home.new_job()
    manifest = dataclasses.replace(submission.describe(spec, job.id, Code(), ""), in_process=True)
    records.write(job.path / "job.json", manifest)
    job.checkpoints.mkdir()
    launch = submission.add_launch(job, attached=True)
    launch.adopt(Handle(process=processes.identify(os.getpid())))
    if spec.platform.verbose:
        say(f"job {job.id} ({spec.name}): {summary(spec.platform)}, in this process")
    while True:
        attempt = attempts.open_next(launch, launch, Begin(time.time()))
        try:
            end, cause = _attempt(spec, job, attempt)
        except BaseException:  # Ctrl-C, or leaving the debugger.
            launch.conclude(attempt.conclude(cancelled("The job was interrupted in its caller.")))
            raise
        attempt.conclude(end, durable=False)
        if final := attempts.close(launch, launch, attempt):
            break
    if final.reason != "completed":
        raise error_for(Job(job), final) from cause
    return Job(job)


def _attempt(spec: JobSpec, job: JobFolder, attempt: Attempt) -> tuple[End, BaseException | None]:
    assert spec.function is not None
    call = Payload(spec.function, spec.args, dict(spec.kwargs))
    with _as_rank(job, attempt), _logged(job, attempt) as log:
        try:
            if spec.kind == "wrapper":
                value = task.call_wrapped(call, spec.platform, attempt, lambda: None)
            else:
                value = task.call_remote(call, spec.platform, lambda: None)
            task.store_result(attempt, 0, value)
        except context.Requeue:
            return End("requeued", Failure("requeued", "The task asked to be requeued.")), None
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "BdbQuit":
                raise
            if not isinstance(error, SystemExit) or error.code not in (0, None):
                failure = failures.from_exception(error, 0)
                log.write(failure.traceback.encode(errors="replace"))
                return End("failed", failure), error
        finally:
            task.leave_process_group()
    return End("completed"), None


@contextmanager
def _as_rank(job: JobFolder, attempt: Attempt) -> Iterator[None]:
    with rendezvous.reserve_port(job.platform.master_port, listen=False, public=False) as port:
        master = variables.Master(rendezvous.LOOPBACK, port.getsockname()[1])
        ours = variables.for_rank(job, attempt, master, 0) | {"DDPW_BOARD": ""}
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
    """A text stream that also writes to the log while the job runs. A logger may keep it longer."""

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
def _logged(job: JobFolder, attempt: Attempt) -> Iterator[Log]:
    paths = log_paths(job, attempt, 0)
    with records.writing(paths[-1]):
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
    log = Log(paths)
    out, error = _Tee(sys.stdout, log), _Tee(sys.stderr, log)
    try:
        with redirect_stdout(out), redirect_stderr(error):
            yield log
    finally:
        out.log = error.log = None
        log.close()
