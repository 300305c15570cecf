"""`context()`, through which a task learns about its job and makes requests of it."""

from __future__ import annotations

import os
import signal
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from ..machine import slurm_job
from ..machine.exits import EXIT_REQUEUE
from ..spec.errors import DdpwError
from .common.metrics_writer import MetricsWriter
from .common.stop_board import Board

if TYPE_CHECKING:
    from .common.gpu_holder import GpuHolder


class Requeue(SystemExit):
    """The exception that `requeue()` raises to unwind the task, past any `except Exception`."""


class Context:
    """One rank's view of its job."""

    def __init__(self) -> None:
        variables = os.environ
        self.job_id: str = variables["DDPW_JOB_ID"]
        self.global_rank: int = int(variables["RANK"])
        self.local_rank: int = int(variables["LOCAL_RANK"])
        self.world_size: int = int(variables["WORLD_SIZE"])
        self.device: str = variables["DDPW_DEVICE"]
        """This rank's device, such as `cuda:1`, for `.to()` or `torch.device`."""
        self.attempt: int = int(variables["DDPW_ATTEMPT"])
        """How many attempts came before this one."""
        self.output_dir: Path = Path(variables["DDPW_OUTPUT_DIR"])
        """This attempt's folder for results: the caller's `job.output_dir`."""
        self.checkpoint_dir: Path = Path(variables["DDPW_CHECKPOINT_DIR"])
        """A folder that is kept across attempts."""
        board = variables.get("DDPW_BOARD")
        self._board = Board(board) if board else None
        self._holder: GpuHolder | None = None
        job = None if "DDPW_TRIAL" in variables else variables.get("DDPW_JOB_DIR")
        self._recorder = MetricsWriter(job, self.output_dir.parent, self.global_rank)

    def should_stop(self) -> bool:
        """Whether to save and `requeue()` now: a time limit is near, or the job is preempted.

        Call it equally often on every rank. All get the same answer at the same call.
        """
        return self._board is not None and self._board.should_stop(self.local_rank)

    def heartbeat(self) -> None:
        """Tell `hang_timeout` that a silent task is still working."""
        if self._board:
            self._board.beat(self.local_rank)

    def log(self, /, step: int | None = None, **values: Any) -> None:
        """Record numbers for `ddpw status` and the dashboard. By default `step` counts calls."""
        self._recorder.log(step, values)
        self.heartbeat()

    def keep_alive(self, **options: Any) -> AbstractContextManager[None]:
        """Hold this rank's GPU during a `with` block. `options` are KeepAlive's."""
        from .common.gpu_holder import GpuHolder

        self._holder = self._holder or GpuHolder(self.device, self.local_rank, self._board)
        return self._holder.holding(options)

    def requeue(self) -> NoReturn:
        """End this attempt and ask for another."""
        if self._board:
            self._board.ask_requeue(self.local_rank)
        raise Requeue(EXIT_REQUEUE)


_current: Context | None = None


def context() -> Context:
    """Return the running job's Context."""
    global _current
    if _current is None:
        if "DDPW_JOB_ID" not in os.environ:
            raise DdpwError(
                "context() works only inside a job. Start this code with @wrapper, with a @remote "
                "function's run(), or with `ddpw run`."
            )
        _current = Context()
        if "DDPW_BOARD" in os.environ:
            outlast_warning()
    return _current


def replace_context(new: Context | None) -> Context | None:
    """Make `new` the current context, and return the old one so that it can be put back.

    This is for a task that runs inside its caller's process.
    """
    global _current
    old, _current = _current, new
    return old


def _wait_for_agent(number: int, frame: FrameType | None) -> None:
    """Handle SIGTERM by ignoring it, unless the agent is ending the ranks.

    The agent gets the same signal, learns from Slurm what it means, and acts on it.
    """
    if Board(os.environ["DDPW_BOARD"]).is_halting():
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def outlast_warning() -> None:
    """Keep this process alive through the SIGTERM with which Slurm announces preemption.

    Dying of that signal would waste the grace time. A task's own handler is left in place.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if slurm_job.in_step() and on_main_thread and unhandled:
        signal.signal(signal.SIGTERM, _wait_for_agent)
        signal.siginterrupt(signal.SIGTERM, False)
        os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_restore_default)


_forking = threading.local()


def _hold() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_default() -> None:
    """Give a forked child the default action for SIGTERM, and then unblock the signal.

    `Process.terminate()` must still end the task's own children, however early it comes.
    """
    if signal.getsignal(signal.SIGTERM) is _wait_for_agent:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _release()
