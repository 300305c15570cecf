"""The agents' half of `should_stop()`: agreeing on the call at which it turns true."""

from __future__ import annotations

from ...store.folder import Attempt, numbered
from ...store.schema import Count
from ..common.stop_board import Board


class StopAgreement:
    """One node's part in choosing the call at which `should_stop()` turns true on all ranks."""

    def __init__(self, board: Board, stage: Attempt, node: int, n_nodes: int) -> None:
        self._board, self._stage, self._node, self._n_nodes = board, stage, node, n_nodes
        self._calls: int | None = None
        self._reached = False

    @property
    def under_way(self) -> bool:
        """Whether ranks are being held back, so that the folder should be looked at often."""
        return self._calls is not None and not self._reached

    def advance(self, names: list[str], *, wanted: bool) -> None:
        """Move the agreement on, if this node or another wants the ranks to stop."""
        if self._reached or not (wanted or self.under_way or numbered(names, "calls", ".json")):
            return
        if self._calls is None:
            self._calls = self._board.close_gate()
            if self._n_nodes > 1:
                self._stage.write(f"calls-{self._node}", Count(self._calls))
        counts = {node: done.calls for node, done in self._stage.done().items()}
        counts |= {node: r.count for node, r in self._stage.by_node("calls", Count).items()}
        counts[self._node] = self._calls
        if len(counts) == self._n_nodes:
            self._board.stop_at(max(counts.values()) + 1)
            self._reached = True
