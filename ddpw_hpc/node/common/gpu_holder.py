"""Holding a rank's own GPU through a CPU stage."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...keepalive.held_time import HeldTime
from ...keepalive.keeper import Keeper, forbidden_in_job
from ...spec.errors import ArgumentTypeError
from ...spec.keep_alive import KeepAlive
from ...spec.messages import say
from ...store.folder import JobFolder
from .stop_board import Board


class GpuHolder:
    """The implementation of `context().keep_alive()` for one rank."""

    def __init__(self, device: str, local_rank: int, board: Board | None) -> None:
        self._job = JobFolder(Path(os.environ["DDPW_JOB_DIR"]))
        self._device, self._local_rank, self._board = device, local_rank, board
        self._tally = HeldTime(self._job.current(), in_task=True)
        self._say_once, self._is_holding = functools.cache(say), False

    @contextmanager
    def holding(self, options: dict[str, Any]) -> Iterator[None]:
        """Hold the GPU during a `with` block, if there is one and keep-alive is allowed."""
        if "gpu_ids" in options:
            raise ArgumentTypeError("keep_alive() holds this rank's own GPU, and takes no gpu_ids.")
        kind, _, index = self._device.partition(":")
        base = self._job.platform.keep_alive or KeepAlive(max_duration=None)
        settings = dataclasses.replace(base, gpu_ids=(int(index or 0),), **options)
        if why := "this rank has no GPU" if kind == "cpu" else forbidden_in_job():
            self._say_once(f"keep_alive() holds nothing: {why}.")
        if why or self._is_holding:
            yield
            return
        keeper = Keeper(settings)
        self._flag(True)
        try:
            with self._tally.counting(keeper), keeper:
                yield
        finally:
            self._flag(False)

    def _flag(self, is_holding: bool) -> None:
        self._is_holding = is_holding
        if self._board:
            self._board.set_holding(self._local_rank, is_holding)
