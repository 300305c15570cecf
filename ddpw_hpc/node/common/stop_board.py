"""The board: a few words of memory that an agent shares with its ranks.

`should_stop()` must give every rank the same answer at the same call, at the cost of a memory read
and with no process group. Each rank counts its calls here. To stop, the agent first sets a flag,
the gate, which makes further calls wait. Only then does it read the counts, so no call beyond them
has been answered. The agents swap their counts through the job folder, and all choose the call
after the highest as the first to return true.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_GATE, _STOP_AT, _HALT = 0, 1, 2
_CALLS, _BEATS, _REQUEUE, _HOLDING, _CALLER, _UNHEARD = range(6)
_WORDS = 8  # One cache line for the agent and one for each rank.


def _folder() -> Path:
    return Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())


def _prefix(agent: int) -> str:
    """Return how an agent's boards are named. Containers may share the folder and repeat an id."""
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return f"ddpw-board-{agent}-{namespace}-"


def remove_boards_of(agent: int) -> None:
    """Delete the boards that the agent with this process id has left behind."""
    for path in _folder().glob(f"{_prefix(agent)}*"):
        with suppress(OSError):
            path.unlink()


class Board:
    """One process's mapping of a board."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "r+b") as file:
            self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @staticmethod
    def create(ranks: int) -> Board:
        # The board is a file, so that a Python started by a shell script can find it too.
        descriptor, path = tempfile.mkstemp(prefix=_prefix(os.getpid()), dir=_folder())
        os.write(descriptor, bytes(8 * _WORDS * (ranks + 1)))
        os.close(descriptor)
        return Board(path)

    def _column(self, word: int) -> list[int]:
        return self._words[_WORDS + word :: _WORDS].tolist()

    # The rank's side.

    def should_stop(self, local_rank: int) -> bool:
        """Count this call, and return whether to stop. At a closed gate, wait for the agreement."""
        words, slot = self._words, _WORDS * (local_rank + 1) + _CALLS
        words[slot] = call = words[slot] + 1
        if call == 1:
            words[slot - _CALLS + _CALLER] = os.getpid()
        if not words[_GATE]:
            return False
        while not words[_STOP_AT]:
            time.sleep(0.005)
        return call >= words[_STOP_AT]

    def ranks(self) -> int:
        """Return the number of ranks that the agent has started on this node."""
        return len(self._words) // _WORDS - 1

    def beat(self, local_rank: int) -> None:
        self._words[_WORDS * (local_rank + 1) + _BEATS] += 1

    def ask_requeue(self, local_rank: int) -> None:
        self._words[_WORDS * (local_rank + 1) + _REQUEUE] = 1

    def set_holding(self, local_rank: int, is_holding: bool) -> None:
        self._words[_WORDS * (local_rank + 1) + _HOLDING] = is_holding

    def note_unheard(self, local_rank: int) -> None:
        self._words[_WORDS * (local_rank + 1) + _UNHEARD] = time.time_ns()

    def is_stopping(self) -> bool:
        """Whether the stop notice has come. Unlike `should_stop()`, this counts no call."""
        return bool(self._words[_GATE])

    def is_halting(self) -> bool:
        return bool(self._words[_HALT])

    # The agent's side.

    def halt(self) -> None:
        """Tell the ranks that the next SIGTERM is the agent's, and not a warning from Slurm."""
        self._words[_HALT] = 1

    def close_gate(self) -> int:
        """Make further calls wait, and return the highest call that may have been answered."""
        self._words[_GATE] = 1
        time.sleep(0.002)  # Lets a count that another core has just written become visible.
        return self.calls()

    def calls(self) -> int:
        """Return the most calls of `should_stop()` that any rank on this node has made."""
        return max(self._column(_CALLS))

    def stop_at(self, call: int) -> None:
        self._words[_STOP_AT] = call

    def has_said_stop(self) -> bool:
        """Whether `should_stop()` has returned true to a rank on this node."""
        return 0 < self._words[_STOP_AT] <= self.calls()

    def caller(self, local_rank: int) -> int:
        """Return the id of the process that calls `should_stop()` for a rank, or 0 if none does."""
        return self._column(_CALLER)[local_rank]

    def unheard_at(self, local_rank: int) -> float:
        """Return when our own handler last kept a SIGTERM from a rank's task, or 0."""
        return self._column(_UNHEARD)[local_rank] / 1e9

    def holding(self) -> list[int]:
        """Return the local ranks whose GPUs are under keep-alive."""
        return [rank for rank, flag in enumerate(self._column(_HOLDING)) if flag]

    def beats(self) -> int:
        return sum(self._column(_BEATS))

    def asked_requeue(self, local_rank: int) -> bool:
        return bool(self._column(_REQUEUE)[local_rank])
