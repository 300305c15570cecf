"""Passing Slurm's signals on to a gang's ranks, and knowing which of them the task has heard."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from ...machine import processes
from ..common.shield import TALLY_SUFFIX
from ..common.signal_relay import Incoming
from ..common.stop_board import Board
from .node_state import Node
from .rank_process import RankProcess

# A rank may get a signal, and even end, a moment before the agent gets its own copy.
_HEAD_START = 0.25


class RankSignals:
    """The signals that have come for one gang."""

    def __init__(self, node: Node, board: Board) -> None:
        self._relay, self._board = node.relay, board
        self._last: dict[int, Incoming] = {}
        """The latest signal of each local rank that has got one."""
        self._relay.take()  # These came before there were ranks.
        self._tally = board.path + TALLY_SUFFIX
        if node.begin and node.begin.signals_all:
            self._add_to_tally(b"")
            self._relay.on_term_for_all = lambda: self._add_to_tally(b".")

    def _add_to_tally(self, data: bytes) -> None:
        with suppress(OSError), open(self._tally, "ab") as file:
            file.write(data)

    def deliver(self, ranks: list[RankProcess]) -> None:
        """Send the ranks the signals that Slurm has given only to the guard."""
        for incoming in self._relay.take():
            for local, rank in enumerate(ranks):
                if incoming.has_reached_ranks:
                    got_it = (rank.ended_at or time.time()) >= incoming.time - _HEAD_START
                elif got_it := rank.code is None and not self._is_mere_shell(local, rank, incoming):
                    processes.send(rank.pid, incoming.number)
                if got_it and not processes.ignores(rank.pid, incoming.number):
                    self._last[local] = incoming

    def _is_mere_shell(self, local: int, rank: RankProcess, incoming: Incoming) -> bool:
        """Whether SIGTERM would only kill a command whose child waits for `should_stop()`."""
        return incoming.number == signal.SIGTERM and self._board.caller(local) not in (0, rank.pid)

    def caught(self, ranks: list[RankProcess]) -> str:
        """Return the name of a signal that a rank caught itself before it exited with code 0."""
        numbers = {
            last.number
            for local, last in self._last.items()
            if ranks[local].code == 0
            and not (
                last.number == signal.SIGTERM and self._board.unheard_at(local) > last.time - 1
            )
        }
        worst = signal.SIGTERM if signal.SIGTERM in numbers else max(numbers, default=0)
        return processes.signal_name(worst) if worst else ""

    def close(self) -> None:
        self._relay.on_term_for_all = lambda: None
        with suppress(OSError):
            os.unlink(self._tally)
