"""Pausing a rank until its owner attaches pdb, since a rank has no terminal of its own."""

from __future__ import annotations

import dataclasses
import os
import pdb
import select
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from ...machine import own_sockets, processes
from ...spec.messages import say
from ...spec.units import show_seconds
from ...store import pauses, records
from ...store.folder import OWN_FRAMES, JobFolder
from ...store.pauses import Pause
from ...store.trials import Trials
from .stop_board import Board

_one_at_a_time = threading.RLock()


class NoDebuggerError(BaseException):
    """Nobody has attached in time. An `except Exception` of the task must not go on after that."""


class _Console:
    """pdb's input and output. Reading waits for a debugger, also after one has hung up."""

    def __init__(self) -> None:
        self._job = job = JobFolder(Path(os.environ["DDPW_JOB_DIR"]))
        self._trial = int(os.environ["DDPW_TRIAL"]) if "DDPW_TRIAL" in os.environ else None
        self._rank, launch = int(os.environ["DDPW_MEMBER"]), job.current()
        self._folder = Path(os.environ["DDPW_OUTPUT_DIR"]).parent
        claim = None if self._trial is None else Trials(job, launch.number).latest(self._trial)
        if claim and (attempt := launch.worker(claim.worker.partition("-")[2]).last_attempt()):
            self._folder = attempt.path
        self._connection: socket.socket | None = None
        self._pause: Pause | None = None
        self._unread = self._unsent = b""
        self.where = ""

    def write(self, text: str) -> int:
        self._unsent += text.encode(errors="replace")
        if self._connection:
            with suppress(OSError):
                self._connection.sendall(self._unsent)
            self._unsent = b""
        return len(text)

    def flush(self) -> None:
        """Do nothing, because nothing is kept back from a debugger that is attached."""

    def readline(self) -> str:
        while b"\n" not in self._unread:
            connection = self._connection or self._attach()
            self._await(connection, None)
            try:
                more = connection.recv(1 << 16)
            except OSError:
                more = b""
            self._unread += more
            if not more:
                self.detach()
                self.write(f"> {self.where}\n(Pdb) ")
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace") + "\n"

    def _await(self, readable: socket.socket, until: float | None) -> None:
        """Wait for a socket. Heartbeats keep the job from counting as hung meanwhile."""
        board, local = Board(os.environ["DDPW_BOARD"]), self._rank
        while not select.select([readable], [], [], 0.25)[0]:
            board.beat(local % board.ranks())
            if until and time.time() > until:
                self.detach()
                waited = show_seconds(self._job.platform.debug_timeout)
                raise NoDebuggerError(
                    f"No debugger attached within {waited} to rank {self._rank}, which was paused "
                    f"at {self.where}. debug_timeout sets that time."
                )

    def _attach(self) -> socket.socket:
        address, patience = own_sockets.new_name(), self._job.platform.debug_timeout
        until = time.time() + patience
        pause = Pause(self._rank, processes.host(), self.where, address, until, self._trial)
        with own_sockets.listen(address) as listener:
            self._record(pause)
            say(
                f"rank {self._rank} is paused at {self.where}. Attach with "
                f"`{pause.command(self._job.id)}` within {show_seconds(patience)}."
            )
            while not self._connection:
                self._await(listener, until)
                self._connection = own_sockets.accept(listener)
        self._record(dataclasses.replace(pause, state=pauses.ATTACHED))
        self.write("")
        return self._connection

    def _record(self, pause: Pause) -> None:
        self._pause = pause
        records.write(self._folder / f"{pauses.PREFIX}{self._rank}-{os.getpid()}.json", pause)

    def detach(self) -> None:
        if self._pause:
            self._record(dataclasses.replace(self._pause, state=pauses.OVER))
        if self._connection:
            self._connection.close()
        self._connection = self._pause = None
        self._unread = self._unsent = b""


class _Debugger(pdb.Pdb):
    """A pdb that lets go of its visitor when the task continues."""

    def __init__(self, *, is_post_mortem: bool = False) -> None:
        console: Any = _Console()
        super().__init__(stdin=console, stdout=console, nosigint=True)
        self._console: _Console = console
        self._is_leaving = self._is_post_mortem = is_post_mortem

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        self._is_leaving = self._is_post_mortem
        with _one_at_a_time:
            try:
                super().interaction(frame, traceback)
            finally:
                if self._is_leaving:
                    self._console.detach()

    def preloop(self) -> None:
        if frame := self.curframe:
            code, line = frame.f_code, self.stack[self.curindex][1]
            self._console.where = f"{os.path.basename(code.co_filename)}:{line}"
        super().preloop()

    def set_continue(self) -> None:
        self._is_leaving = True
        super().set_continue()

    def set_quit(self) -> None:
        self._is_leaving = True
        super().set_quit()


def pause(frame: FrameType) -> None:
    """Stop at the next line of this frame, as `breakpoint()` does."""
    _Debugger().set_trace(frame)


def post_mortem(traceback: TracebackType | None) -> None:
    """Let a debugger look at an uncaught exception, which then takes its course."""
    while traceback and traceback.tb_frame.f_code.co_filename.startswith(OWN_FRAMES):
        traceback = traceback.tb_next
    if traceback:
        debugger = _Debugger(is_post_mortem=True)
        debugger.reset()
        with suppress(NoDebuggerError):
            debugger.interaction(None, traceback)
