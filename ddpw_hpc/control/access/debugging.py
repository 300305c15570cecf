"""Attaching this terminal to the pdb of a paused rank."""

from __future__ import annotations

import os
import select
import threading

from ...node.common.frames import in_background, write_all
from ...spec.errors import DdpwError
from ...spec.messages import say
from ...store import pauses
from ...store.folder import Attempt, JobFolder
from ...store.pauses import Pause
from .visits import attempt_of, visit


def find(job: JobFolder, trial: int | None, rank: int | None) -> Pause:
    """Return the pause of this rank, or else of the lowest rank that waits."""
    every = pauses.current(attempt_of(job, trial).listed(fresh=True))
    chosen = [pause for pause in every if rank in (None, pause.rank) and pause.trial == trial]
    for pause in chosen:
        if pause.state == pauses.WAITING:
            return pause
    if chosen:
        raise DdpwError(f"Another debugger is attached to rank {chosen[0].rank} of job {job.id}.")
    which = "No rank" if rank is None else f"Rank {rank}"
    raise DdpwError(
        f"{which} of job {job.id} is {'' if rank is None else 'not '}paused. A rank pauses at "
        f"breakpoint(), or with --pdb at an exception. `ddpw stack {job.id}` shows where it is."
    )


def attach(job: JobFolder, pause: Pause) -> None:
    """Talk to a paused rank's pdb, until the rank goes on or standard input ends."""
    node, is_over = pause.rank // job.platform.n_procs_per_node, threading.Event()

    def typed(size: int) -> bytes:
        """Read input, but leave none unread that is meant for the next debugger."""
        while not is_over.is_set():
            if select.select([0], [], [], 0.1)[0] and not is_over.is_set():
                return os.read(0, size)
        return b""

    with visit(job, pause.trial, node, {"to": pause.address}) as frames:
        frames.send("open", 1)
        in_background(frames.pour, typed, 1)
        try:
            for frame in frames:
                if frame.kind == "error":
                    raise DdpwError(f"Rank {pause.rank} of job {job.id} is no longer waiting.")
                if frame.kind == "end":
                    break
                write_all(1, frame.data)
        finally:
            is_over.set()


class AutoAttach:
    """Attaches the terminal to each rank that pauses, one after another, while logs go on."""

    def __init__(self, job: JobFolder) -> None:
        self._job, self._tried = job, set[str]()
        self._session: threading.Thread | None = None

    def __call__(self, attempt: Attempt) -> None:
        """Look at the job's latest attempt, whose folder has just been listed."""
        if self._session and self._session.is_alive():
            return
        for pause in pauses.current(attempt):
            if pause.state == pauses.WAITING and pause.address not in self._tried:
                self._tried.add(pause.address)
                self._session = in_background(self._attach, pause)
                return

    def _attach(self, pause: Pause) -> None:
        say(f"attaching to rank {pause.rank}. `c` lets it continue.")
        try:
            attach(self._job, pause)
        except DdpwError as error:
            say(str(error))
