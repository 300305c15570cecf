"""Passing a visitor's conversation with a job's node through this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

from ...node.common.frames import Frame, Frames, in_background
from ...spec.errors import DdpwError
from ...transport.wire import Message
from ..access import visits
from . import login_environment


class Visits:
    """The request `visit`, which lasts until the caller hangs up."""

    incoming: Iterator[Message]

    def __init__(self, emit: Callable[[bytes], None]) -> None:
        self._emit = emit

    def visit(self, job: dict[str, Any], trial: int | None, node: int) -> None:
        with ExitStack() as stack:
            try:
                if (folder := login_environment.folder(job)).kind.in_scheduler:
                    login_environment.has_slurm()
                frames = stack.enter_context(visits.reach(folder, trial, node))
            except DdpwError as error:
                return self._end(error)
            in_background(self._pass_back, frames)
            for _, data in self.incoming:
                with suppress(OSError):
                    frames.write(data)
        return None

    def _pass_back(self, frames: Frames) -> None:
        try:
            while data := frames.read():
                self._emit(data)
        except (OSError, DdpwError) as error:
            return self._end(error)
        return self._end(None)

    def _end(self, error: Exception | None) -> None:
        with suppress(OSError):
            if error:
                self._emit(b"\n" + Frame("error", 0, str(error).encode()).line())
            self._emit(b"")
