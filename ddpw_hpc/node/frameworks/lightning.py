"""Keeping Lightning's own SIGTERM handler from spoiling a preempted job's grace time."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from ...machine import slurm_job
from ...spec.messages import warn
from ..common import grace, project_imports
from ..common.stop_board import Board

ASKS_TO_STOP = "_ddpw_asks_to_stop"
"""The attribute of a Trainer that will call `should_stop()`, although it may not have yet."""


def share_signals() -> None:
    """Replace Lightning's SIGTERM handler as soon as the task has imported Lightning."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        project_imports.when_imported(package, replace_handler)


@functools.cache
def replace_handler(package: ModuleType) -> None:
    """Put our SIGTERM handler into one of Lightning's two packages."""
    module = sys.modules.get(f"{package.__name__}.trainer.connectors.signal_connector")
    connector: Any = getattr(module, "_SignalConnector", None)
    if hasattr(connector, "_sigterm_notifier_fn"):
        connector._sigterm_notifier_fn = _note_termination
    elif slurm_job.in_step() and os.environ["RANK"] == "0":
        warn(
            f"the SIGTERM handler of Lightning {getattr(package, '__version__', '')} is not where "
            "ddpw expects it, so a preempted job may lose its grace time. Lightning 2.6 is tested."
        )


def _note_termination(connector: Any, number: int, frame: FrameType | None) -> None:
    """Stand in for Lightning's SIGTERM handler, and set its flag without a broadcast.

    Lightning's own handler starts a broadcast in between whichever collectives are under way. On a
    mere warning from Slurm, the flag stays unset for a task that calls `should_stop()`, so that it
    stops at the training step that all ranks agree on.
    """
    board = Board(os.environ["DDPW_BOARD"])
    will_ask = board.calls() or getattr(connector.trainer, ASKS_TO_STOP, False)
    if board.is_halting() or not will_ask or not slurm_job.in_step():
        connector.received_sigterm = True
    else:
        grace.note_unheard()
