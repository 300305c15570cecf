"""Continuing a task that has a `checkpoint()` method, as callables written for submitit do.

At the stop notice, rank 0 calls that method with the task's own arguments. It returns the call
that the next attempt is to make on every rank, as an object with `function`, `args` and `kwargs`.
The task need not look for the notice: a thread does, and interrupts the task with a signal.
"""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ...lifecycle import retries
from ...lifecycle.failures import Requeue
from ...lifecycle.markers import notice_period
from ...machine.exits import EXIT_REQUEUE
from ...spec.errors import DdpwError
from ...spec.jobspec import INJECTED
from ...spec.messages import plural, say, warn
from ...store import pickles, records
from ...store.folder import Attempt, JobFolder
from ...store.schema import End
from ...store.trials import Trials
from ..common.lookout import Lookout
from ..common.stop_board import Board
from ..payload import Payload
from .rank_variables import checkpoint_dir

_SAVED = "next-call.pkl"
_LEAVING = "calls-saved"
"""The marker by which rank 0 tells the others that the attempt is over."""
_DECLINED = "The job is not requeued, because checkpoint() returned None."
_TIME_TO_UNWIND = 30.0
_PAUSE = 0.1


class NotRequeuedError(DdpwError):
    """A task was interrupted, and its rule says that no further attempt follows."""


@dataclass(frozen=True)
class NextCall:
    """The call that an attempt makes. Stored checkpoints name this class."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    supplied: tuple[str, ...] = ()
    """The keywords that each rank supplies anew, such as its process group."""
    launch: int = 0
    timeouts: int = 0
    """How many time limits the task has reached in that launch."""


def method_of(task: object) -> Callable[..., Any] | None:
    """Return the method with which a task checkpoints itself, if it has one."""
    methods = (getattr(task, name, None) for name in ("__submitit_checkpoint__", "checkpoint"))
    return None if isinstance(task, type) else next(filter(callable, methods), None)


def saved_call(job: JobFolder, trial: int | None) -> NextCall | None:
    """Return the call that the latest checkpoint of a job or a trial holds, if there is one."""
    folder = checkpoint_dir(job, trial)
    if _SAVED not in records.names_in(folder, fresh=True):
        return None
    call: NextCall = pickles.Unpickler(io.BytesIO(records.read_bytes(folder / _SAVED))).load()
    return call


def allocation(job: JobFolder, trial: int | None) -> Attempt | None:
    """Return the attempt that runs now: the job's own, or that of the worker that has the trial."""
    launch = job.current()
    claim = None if trial is None else Trials(job, launch.number).latest(trial)
    worker = claim and launch.worker(claim.worker.removeprefix("worker-"))
    return (worker or launch).last_attempt()


def adapt(payload: Payload, job: JobFolder, trial: int | None) -> None:
    """Make a payload's function continue from its checkpoints, if it has a method to take them."""
    if not method_of(function := payload.function):
        return
    if job.manifest.part and job.platform.n_nodes > 1:
        warn(
            f"{type(function).__name__}.checkpoint() is not called, because this job's hosts "
            "share no files. An interrupted job starts over."
        )
        return
    supplied = INJECTED if job.manifest.kind == "wrapper" else ()

    def call(*args: Any, **kwargs: Any) -> Any:
        return Continuation(job, trial).run(function, args, kwargs, supplied)

    vars(call)["__wrapped__"] = function  # Its signature says which keywords it takes.
    payload.function = call


class Continuation:
    """One rank's run of a task, from its latest checkpoint to its end or to the next checkpoint.

    With `max_timeouts`, submitit's rule holds: the task continues after that many time limits and
    after any preemption. Without it, the job's `retry` decides.
    """

    def __init__(self, job: JobFolder, trial: int | None, max_timeouts: int | None = None) -> None:
        from ..context import context  # Importing it spares the task's children in a preemption.

        self._job, self._trial, self._max_timeouts = job, trial, max_timeouts
        self._context, self._board = context(), Board(os.environ["DDPW_BOARD"])
        self._stage = Attempt(self._context.output_dir.parent, self._context.attempt)
        self._launch, self._pid = job.current(), os.getpid()
        self._declined = checkpoint_dir(job, trial) / f"declined-{self._launch.number}"
        self._started = time.monotonic()
        self._is_listening = True
        self._has_left = threading.Event()

    def run(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        supplied: Collection[str] = (),
        number: int = signal.SIGUSR2,
    ) -> Any:
        """Make the call, or the one that replaces it. The signal `number` announces the stop."""
        self._own = {name: kwargs[name] for name in supplied if name in kwargs}
        self._call = call = self._resumed() or NextCall(function, args, kwargs)
        signal.signal(number, self._on_signal)
        threading.Thread(target=self._watch, args=(number,), name="ddpw", daemon=True).start()
        try:
            return call.function(*call.args, **call.kwargs)
        except Exception:
            if self._context.global_rank and _LEAVING in self._stage.names(fresh=True):
                self._context.requeue()  # It has only failed because rank 0 has left.
            raise
        finally:
            self._is_listening = False
            self._has_left.set()

    def _resumed(self) -> NextCall | None:
        if not self._context.attempt:
            return None
        if self._declined.name in records.names_in(self._declined.parent, fresh=True):
            raise NotRequeuedError(_DECLINED)
        if (call := saved_call(self._job, self._trial)) is None:
            return None
        if call.launch != self._launch.number:
            call = replace(call, timeouts=0)
        return replace(call, kwargs=call.kwargs | {n: self._own[n] for n in call.supplied})

    def _watch(self, number: int) -> None:
        """Signal the task at the stop notice, and end this rank once rank 0 has saved."""
        while not self._board.is_stopping():
            if self._has_left.wait(_PAUSE):
                return
        if self._board.calls() or self._board.is_halting():
            return  # A task that calls should_stop() chooses its own moment.
        signal.pthread_kill(threading.main_thread().ident or 0, number)
        lookout = Lookout(self._stage, nodes=self._job.platform.n_nodes)
        while _LEAVING not in lookout.names(waiting=True):
            if self._has_left.wait(max(lookout.pause(), _PAUSE)):
                return
        # Another rank may be stuck in a collective, and rank 0 may have swallowed the exception.
        if not self._has_left.wait(0 if self._context.global_rank else _TIME_TO_UNWIND):
            with suppress(Requeue):
                self._context.requeue()
            with suppress(Exception):
                sys.stdout.flush()
            os._exit(EXIT_REQUEUE)

    def _on_signal(self, number: int, frame: object) -> None:
        method = method_of(self._call.function)
        is_ours = self._is_listening and os.getpid() == self._pid
        if method and is_ours and self._context.global_rank == 0:
            self._is_listening = False
            if self._max_timeouts is None:
                self._follow_retry(method)
            else:
                self._follow_count(method, self._max_timeouts)

    def _follow_retry(self, method: Callable[..., Any]) -> None:
        """Save and requeue if `retry` grants another attempt. Otherwise let the task run on.

        A method of that name may have another purpose, so nothing that it does fails the task.
        """
        call, claim = self._call, None
        if self._trial is not None:
            claim = Trials(self._job, self._launch.number).latest(self._trial)
        used = claim.used + 1 if claim else len(self._launch.attempts())
        reason = "timeout" if self._has_timed_out() else "preempted"
        if retries.final_end(End(reason), self._job.platform, used):
            return
        try:
            self._save(self._next(method(*call.args, **call.kwargs)))
        except Exception as error:
            warn(
                f"{type(call.function).__name__}.checkpoint() saved nothing, so the task runs on: "
                f"{type(error).__name__}: {error}"
            )
            return
        self._leave()

    def _follow_count(self, method: Callable[..., Any], most: int) -> NoReturn:
        call = self._call
        timeouts = call.timeouts + self._has_timed_out()
        returned = method(*call.args, **call.kwargs)
        if returned is None:
            # Slurm requeues a preempted job whatever we do, so the next attempt has to know.
            records.mark(self._declined)
            raise NotRequeuedError(_DECLINED)
        self._save(replace(self._next(returned), timeouts=timeouts))
        if timeouts > most:
            raise NotRequeuedError(
                f"The job is not requeued, because it has reached its time limit "
                f"{plural(timeouts, 'time')} and max_num_timeout is {most}. "
                f"`ddpw retry {self._job.id}` continues from its last checkpoint."
            )
        self._leave()

    def _next(self, returned: Any) -> NextCall:
        if not all(hasattr(returned, name) for name in ("function", "args", "kwargs")):
            raise TypeError(f"checkpoint() must return a DelayedSubmission, not {returned!r:.200}.")
        supplied = tuple(name for name in self._own if name in returned.kwargs)
        kept = {name: value for name, value in returned.kwargs.items() if name not in supplied}
        return NextCall(returned.function, tuple(returned.args), kept, supplied)

    def _save(self, call: NextCall) -> None:
        path = checkpoint_dir(self._job, self._trial) / _SAVED
        pickles.write_result(path, replace(call, launch=self._launch.number), to_cpu=False)

    def _leave(self) -> NoReturn:
        self._stage.mark(_LEAVING)
        say("checkpoint() has saved the task, which continues in the next attempt.")
        self._context.requeue()

    def _has_timed_out(self) -> bool:
        """Whether the task is told to stop for its own time limit, as opposed to anything else."""
        platform, attempt = self._job.platform, allocation(self._job, self._trial)
        if not self._board.is_stopping() or not attempt:
            return False  # Someone has sent the signal by hand.
        if not self._job.kind.in_scheduler:
            return True
        if (cause := attempt.interruption()) and cause.kind != "timeout":
            return False

        def is_near(left: float, limit: float) -> bool:
            return left <= 2 * notice_period(platform.stop_notice, limit)  # Nodes' clocks differ.

        own, begin = platform.timeout_seconds, attempt.begin()
        if own and is_near(own - (time.monotonic() - self._started), own):
            return True
        trials = Trials(self._job, self._launch.number)
        claim = None if self._trial is None else trials.latest(self._trial)
        if not (begin and begin.deadline) or (claim and not claim.alone):
            return False
        return is_near(begin.deadline - time.time(), begin.deadline - begin.time)
