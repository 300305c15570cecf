"""Keeping Lightning's own SIGTERM handler from spoiling a preempted job's grace time."""

from __future__ import annotations

import os
from types import FrameType, ModuleType
from typing import Any

from ...machine import slurm_job
from ..common import project_imports
from ..common.stop_board import Board


def share_signals() -> None:
    """Keep Lightning's SIGTERM handler from spoiling a preempted job's grace time."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        project_imports.when_imported(
            f"{package}.trainer.connectors.signal_connector", _replace_handler
        )


def _replace_handler(module: ModuleType) -> None:
    if connector := getattr(module, "_SignalConnector", None):
        connector._sigterm_notifier_fn = _note_termination


def _note_termination(connector: Any, number: int, frame: FrameType | None) -> None:
    """Lightning's own starts a broadcast here, in between whichever collectives are under way.

    A task that asks `should_stop()` is left to stop at the step that all ranks agree on.
    """
    board = Board(os.environ["DDPW_BOARD"])
    if board.is_halting() or not board.calls() or not slurm_job.in_step():
        connector.received_sigterm = True
