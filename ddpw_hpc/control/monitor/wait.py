"""Waiting for a job to end, and printing its logs meanwhile."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from ...machine.processes import is_this_process
from ...machine.signals import pause_after
from ...spec.errors import WaitTimeoutError
from ...spec.messages import say
from ...spec.states import State
from ...spec.units import show_seconds
from ...store.folder import Attempt, JobFolder
from ...store.schema import End
from . import gpu_hold, status
from .follower import Follower
from .log_files import LogFiles
from .patience import left_of, sitting_out
from .watch import Watch

_LETTING_GO = 3.0
"""For how many seconds an interrupted caller still waits for a failing file system."""


def polls(
    job: JobFolder, timeout: float | None = None, watch: Watch | None = None
) -> Generator[End | None, None, None]:
    """Poll a job, yielding None each time that it has not ended, and finally its end.

    Most polls touch no file: `watch` decides when to look at the job.
    """
    start, was_unknown, is_last, tended = time.monotonic(), False, timeout == 0, 0
    with sitting_out(job, timeout):
        watch, hold = watch or Watch(job), gpu_hold.Wait(job)
    with _letting_go(job), closing(hold):
        while True:
            with sitting_out(job, left_of(timeout, start)):
                if (report := watch.report(now=is_last)).end:
                    break
                if timeout != 0 and tended != watch.looks:
                    tended = watch.looks
                    hold.tend()
            if job.manifest.away and was_unknown != (report.state is State.UNKNOWN):
                was_unknown = not was_unknown
                lost = f"is out of reach, and goes on. Trying again. {report.detail}"
                say(f"job {job.id} {lost if was_unknown else 'is within reach again.'}")
            yield None
            if is_last:
                raise WaitTimeoutError(
                    f"Job {job.id} is still {report.state} after {show_seconds(timeout or 0)}. "
                    "It goes on."
                )
            waited = time.monotonic() - start
            pause = max(pause_after(waited / 8, 0.1), 0.02)
            if timeout is not None and waited + pause >= timeout:
                is_last, pause = True, max(timeout - waited, 0)
            time.sleep(pause)
    yield report.end


def wait(
    job: JobFolder,
    timeout: float | None = None,
    meanwhile: Callable[[], object] = lambda: None,
    watch: Watch | None = None,
) -> End:
    """Wait for a job and return its end, calling `meanwhile` after each poll before that."""
    with sitting_out(job, timeout), closing(polls(job, timeout, watch)) as looks:
        while (end := next(looks)) is None:
            with _letting_go(job), sitting_out(job):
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
        try:
            _let_go(job)
        except WaitTimeoutError as error:
            say(f"job {job.id} may still be running. {error.__cause__}")
        raise


def _let_go(job: JobFolder) -> None:
    with sitting_out(job, _LETTING_GO):
        submission = job.current().submission
        if is_ours := submission.attached and is_this_process(submission.caller):
            status.cancel(job, "The job was cancelled by its caller, which was interrupted.")
    if is_ours:
        say(f"job {job.id} is cancelled.")
    else:
        say(
            f"job {job.id} goes on. Follow it with `ddpw logs -f {job.id}`, or end it with "
            f"`ddpw cancel {job.id}`."
        )


def follow(
    job: JobFolder,
    files: LogFiles | None = None,
    first: Attempt | None = None,
    on_look: Callable[[Attempt], object] = lambda attempt: None,
) -> End:
    """Print a job's logs as they grow, from the attempt `first` on, and return its end.

    `on_look` is called with the latest attempt whenever its folder has been listed anew.
    """
    with sitting_out(job):
        watch, files = Watch(job), files or LogFiles(job, lazily=True)
        files.follow()
        with closing(Follower(watch, files, first)) as follower:
            looks = 0

            def meanwhile() -> None:
                nonlocal looks
                follower.pump()
                if watch.attempts and watch.looks != looks:
                    looks = watch.looks
                    on_look(watch.attempts[-1])

            end = wait(job, meanwhile=meanwhile, watch=watch)
            follower.finish(end)
    return end
