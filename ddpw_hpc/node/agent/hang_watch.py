"""`hang_timeout`: noticing that no rank on any node shows a sign of life."""

from __future__ import annotations

import time
from contextlib import suppress

from ...spec.errors import StoreError
from ...spec.units import show_seconds
from ...store import records
from ...store.folder import Attempt
from ...store.schema import Count, Failure
from ..common import stacks

_WAIT_FOR_STACKS = 3.0
_BLOCKED_AFTER = 5.0
REQUEST = 0
"""The number under which a hang's stacks are asked for and kept."""


class HangWatch:
    """One node's part in watching for a hang.

    The first node judges for all, because it is usual for the other nodes' ranks to print nothing.
    Those nodes only report their signs of life.
    """

    def __init__(self, timeout: float, stage: Attempt, node: int, n_nodes: int) -> None:
        self._timeout, self._stage, self._node, self._n_nodes = timeout, stage, node, n_nodes
        self._signs = 0
        self._changed = self._checked = self._read = time.monotonic()
        self._pulses = 0
        self._asked: float | None = None

    def check(self, own_signs: int) -> Failure | None:
        """Return the failure once the job has hung and its stacks are collected, or else None.

        `own_signs` is any number that grows with this node's output and heartbeats.
        """
        now = time.monotonic()
        if now - self._checked > _BLOCKED_AFTER:  # The file system held us up, and the ranks too.
            self._changed = now
        self._checked = now
        if self._node > 0:
            if own_signs != self._signs and now - self._changed > self._timeout / 10:
                self._signs, self._changed = own_signs, now
                with suppress(StoreError):
                    self._stage.write(f"pulse-{self._node}", Count(own_signs))
            return None
        if self._asked is not None:
            return self._report(now - self._asked)
        is_overdue = now - self._changed >= self._timeout
        if self._n_nodes > 1 and (is_overdue or now - self._read > self._timeout / 10):
            records.refresh(self._stage.path)
            self._pulses = sum(r.count for r in self._stage.by_node("pulse", Count).values())
            self._read = now
        signs = own_signs + self._pulses
        if signs != self._signs:
            self._signs, self._changed = signs, now
        elif is_overdue:
            self._stage.mark(f"{stacks.REQUEST}-{REQUEST}")
            self._asked = now
        return None

    def _report(self, waited: float) -> Failure | None:
        answers = stacks.answers(self._stage, REQUEST)
        if (
            len(answers.keys() | self._stage.done().keys()) < self._n_nodes
            and waited < _WAIT_FOR_STACKS
        ):
            return None
        groups = stacks.groups(answers.values())
        has_odd_one = len(groups) == 1 or (groups and len(groups[0][0]) < len(groups[1][0]))
        return Failure(
            "hang",
            f"The job hung: no output and no heartbeat for {show_seconds(self._timeout)} "
            "(hang_timeout). Its ranks were here:",
            rank=groups[0][0][0] if has_odd_one else None,
            host=groups[0][1][0] if has_odd_one and len(groups[0][1]) == 1 else None,
            traceback=stacks.render(answers.values()),
        )
