"""Waiting for a job to end, and printing its logs meanwhile."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from ...machine.processes import is_this_process
from ...machine.signals import pause_after
from ...spec.errors import WaitTimeoutError
from ...spec.messages import say
from ...spec.site import LOCAL
from ...spec.states import State
from ...spec.units import show_seconds
from ...store.changes import LOGS
from ...store.folder import Attempt, JobFolder
from ...store.schema import End
from . import downloads, gpu_hold, logs, status


def polls(job: JobFolder, timeout: float | None = None) -> Generator[End | None, None, None]:
    """Poll a job, yielding None each time that it has not ended, and finally its end."""
    start, longest = time.monotonic(), 0.1 if job.platform.target == LOCAL else 0.5
    was_unknown = False
    with _letting_go(job), closing(gpu_hold.Wait(job)) as hold:
        while (report := status.status(job)).end is None:
            if timeout != 0:
                hold.tend()
            if job.manifest.away and was_unknown != (report.state is State.UNKNOWN):
                was_unknown = not was_unknown
                lost = f"is out of reach, and goes on. Trying again. {report.detail}"
                say(f"job {job.id} {lost if was_unknown else 'is within reach again.'}")
            yield None
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise WaitTimeoutError(
                    f"Job {job.id} is still {report.state} after {show_seconds(timeout)}. "
                    "It goes on."
                )
            pause = max(pause_after(waited / 8, longest), 0.02)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))
    yield report.end


def wait(
    job: JobFolder, timeout: float | None = None, meanwhile: Callable[[], object] = lambda: None
) -> End:
    """Wait for a job and return its end, calling `meanwhile` after each poll before that."""
    with closing(polls(job, timeout)) as looks:
        while (end := next(looks)) is None:
            with _letting_go(job):
                meanwhile()
    return end


@contextmanager
def _letting_go(job: JobFolder) -> Iterator[None]:
    """On Ctrl-C or a broken pipe, cancel the job if it is attached to this process.

    Any other job goes on, and the user is told how to follow or cancel it.
    """
    try:
        yield
    except (KeyboardInterrupt, BrokenPipeError):
        _let_go(job)
        raise


def _let_go(job: JobFolder) -> None:
    submission = job.current().submission
    if submission.attached and is_this_process(submission.caller):
        status.cancel(job, "The job was cancelled by its caller, which was interrupted.")
        say(f"job {job.id} is cancelled.")
    else:
        say(
            f"job {job.id} goes on. Follow it with `ddpw logs -f {job.id}`, or end it with "
            f"`ddpw cancel {job.id}`."
        )


def follow(
    job: JobFolder, rank: int | None = None, first: Attempt | None = None, tail: int | None = None
) -> End:
    """Print a job's logs as they grow, and return its end."""
    follower = logs.Follower(job, rank, first, tail)
    downloads.follow(job)
    end = wait(job, meanwhile=follower.pump)
    downloads.bring(job, LOGS)
    follower.pump(to_end=True)
    return end
