"""`context()`, through which a task learns about its job and makes requests of it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..lifecycle.failures import Requeue as Requeue
from ..machine.exits import EXIT_REQUEUE
from ..spec.errors import DdpwError
from .common import grace
from .common.metrics_writer import MetricsWriter
from .common.stop_board import Board

if TYPE_CHECKING:
    from .common.gpu_holder import GpuHolder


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
            grace.outlast_warning()
    return _current


def replace_context(new: Context | None) -> Context | None:
    """Make `new` the current context, and return the old one so that it can be put back.

    This is for a task that runs inside its caller's process.
    """
    global _current
    old, _current = _current, new
    return old


# Only a task that imports this module can make use of the grace time.
grace.spare_children()
