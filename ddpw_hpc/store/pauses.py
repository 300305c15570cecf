"""The records of the ranks that wait for a debugger."""

from __future__ import annotations

from dataclasses import dataclass

from . import records
from .folder import Attempt

PREFIX = "pause-"
WAITING, ATTACHED, OVER = "waiting", "attached", "over"


@dataclass(frozen=True)
class Pause:
    """`pause-R-PID.json`: the latest pause of one process of rank R.

    It lies in the folder of the attempt, which for a trial is that of its worker.
    """

    rank: int
    host: str
    where: str
    address: str
    """The name of the socket at which it waits."""
    until: float
    """When it gives up waiting."""
    trial: int | None = None
    state: str = WAITING

    def command(self, job_id: str) -> str:
        """Return the command that attaches a debugger."""
        trial = "" if self.trial is None else f" --trial {self.trial}"
        return f"ddpw debug {job_id}{trial} --rank {self.rank}"


def current(attempt: Attempt) -> list[Pause]:
    """Return the pauses of an attempt that are not over, lowest rank first."""
    names = (name for name in attempt.names() if name.startswith(PREFIX))
    found = filter(None, (records.read(attempt.path / name, Pause) for name in names))
    return sorted((pause for pause in found if pause.state != OVER), key=lambda pause: pause.rank)
