"""The agents' half of `should_stop()`: agreeing on the call at which it turns true."""

from __future__ import annotations

from ...store import records
from ...store.folder import Attempt, numbered
from ...store.schema import Count, Done
from ..common.stop_board import Board

_HIGHEST = "calls-all"


class StopAgreement:
    """One node's part in choosing the call at which `should_stop()` turns true on all ranks.

    The first node collects the counts, so that no other has to read more than one record.
    """

    def __init__(self, board: Board, stage: Attempt, node: int, n_nodes: int) -> None:
        self._board, self._stage, self._node, self._n_nodes = board, stage, node, n_nodes
        self._counts: dict[int, int] = {}
        self._reached = False

    @property
    def under_way(self) -> bool:
        """Whether ranks are being held back, so that the folder should be looked at often."""
        return bool(self._counts) and not self._reached

    def advance(self, names: list[str], *, wanted: bool) -> None:
        """Move the agreement on, if this node or another wants the ranks to stop."""
        if self._reached or not (wanted or self.under_way or numbered(names, "calls", ".json")):
            return
        if not self._counts:
            self._counts[self._node] = calls = self._board.close_gate()
            if self._n_nodes > 1:
                self._stage.write(f"calls-{self._node}", Count(calls))
        if highest := self._learn(names) if self._node else self._collect(names):
            self._board.stop_at(highest.count + 1)
            self._reached = True

    def _learn(self, names: list[str]) -> Count | None:
        name = f"{_HIGHEST}.json"
        return records.read(self._stage.path / name, Count) if name in names else None

    def _collect(self, names: list[str]) -> Count | None:
        """Read the counts that are new. Once all are there, announce and return the highest."""
        for node in {*numbered(names, "calls", ".json")} - self._counts.keys():
            if record := records.read(self._stage.path / f"calls-{node}.json", Count):
                self._counts[node] = record.count
        for node in {*numbered(names, "done", ".json")} - self._counts.keys():
            if done := records.read(self._stage.path / f"done-{node}.json", Done):
                self._counts[node] = done.calls
        if len(self._counts) < self._n_nodes:
            return None
        highest = Count(max(self._counts.values()))
        if self._n_nodes > 1:
            self._stage.write(_HIGHEST, highest)
        return highest
