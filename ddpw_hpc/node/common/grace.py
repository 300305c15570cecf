"""Keeping a rank and its Python children alive through the grace time of a preemption.

Slurm announces a preemption with SIGTERM, and dying of that would waste the time to save.
"""

from __future__ import annotations

import functools
import os
import signal
import threading
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from ...machine import slurm_job
from ...spec.messages import warn
from ...store.pickles import find_attribute
from . import project_imports, shield, startup
from .stop_board import Board

_forking = threading.local()
_spares_children = False
_torchs_loop: Any = None


def outlast_warning() -> None:
    """Keep this process alive through Slurm's SIGTERM. A task's own handler is left in place."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if slurm_job.in_step() and on_main_thread and unhandled:
        signal.signal(signal.SIGTERM, _wait_for_agent)
        signal.siginterrupt(signal.SIGTERM, False)
        _watch_forks()


def _wait_for_agent(number: int, frame: FrameType | None) -> None:
    """Handle SIGTERM by ignoring it, unless the agent is ending the ranks."""
    if Board(os.environ["DDPW_BOARD"]).is_halting():
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    elif signal.getsignal(number) is _wait_for_agent:  # The task's own handler may call this one.
        note_unheard()


def note_unheard() -> None:
    """Tell the agent that the task has not heard of the SIGTERM that has just come."""
    local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID", "0")
    with suppress(IndexError):  # The task has started ranks of its own.
        Board(os.environ["DDPW_BOARD"]).note_unheard(int(local_rank))


def spare_children() -> None:
    """Where Slurm signals every process, let the Python children that start from now on survive."""
    global _spares_children
    if not _spares_children and shield.tally() is not None:
        _spares_children = True
        _watch_forks()
        spare_loader_workers()
        startup.offer()
        os.environ["DDPW_SHIELD"] = "1"


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_prepare_child)


def _hold() -> None:
    _forking.held = {signal.SIGTERM} - signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _forking.held)


def _prepare_child() -> None:
    """Take the rank's handler from a forked child, and only then let SIGTERM through.

    `Process.terminate()` must still end the task's own children, however early it comes.
    """
    if signal.getsignal(signal.SIGTERM) in (_wait_for_agent, signal.SIG_DFL):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if _spares_children:
            shield.install()
    _release()


def spare_loader_workers() -> None:
    """Where Slurm signals every process, let the workers of torch's DataLoader survive."""
    if shield.tally() is not None:
        project_imports.when_imported("torch.utils.data", _wrap_worker_loop)


def _wrap_worker_loop(data: ModuleType) -> None:
    global _torchs_loop
    loop = find_attribute(data, "_utils.worker._worker_loop")
    if not loop or not find_attribute(data, "_utils.signal_handling._set_worker_signal_handlers"):
        warn(
            "this torch starts its DataLoader workers in a way that ddpw does not know, so they "
            "will die at the start of a preemption. Save at regular intervals."
        )
    elif loop is not _worker_loop:
        _torchs_loop, data._utils.worker._worker_loop = loop, _worker_loop


def _worker_loop(*arguments: Any) -> None:
    """Run a DataLoader worker, with the shield in place of the handler that torch installs."""
    from torch.utils.data._utils import signal_handling, worker

    set_handlers = signal_handling._set_worker_signal_handlers

    def set_ours_too() -> None:
        set_handlers()
        shield.install(exit_quietly=True)  # Torch's workers do so when their parent ends them.

    signal_handling._set_worker_signal_handlers = set_ours_too
    (_torchs_loop or worker._worker_loop)(*arguments)  # A spawned worker has torch's own.
