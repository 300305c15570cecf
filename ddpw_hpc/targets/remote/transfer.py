"""One fetch of a job's files: which of them it takes, and how far it has come."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Hashable

from ...spec.messages import say
from ...spec.units import show_bytes
from ...store.file_choice import EVERY_FILE, FileChoice

_WORTH_SHOWING = 1 << 20
_BETWEEN_REDRAWS, _BETWEEN_LINES = 0.2, 10.0


class Transfer:
    """It counts the bytes that arrive from each machine, and shows them if there are many."""

    def __init__(self, title: str, choice: FileChoice = EVERY_FILE) -> None:
        self.choice, self._title = choice, title
        self._received: Counter[Hashable] = Counter()
        self._totals: dict[Hashable, int] = {}
        self._began, self._due = time.monotonic(), 0.0
        # A thread in the background must not draw over what its program prints.
        is_foreground = threading.current_thread() is threading.main_thread()
        self._redraws = is_foreground and sys.stderr.isatty()

    @property
    def received(self) -> int:
        return sum(self._received.copy().values())

    def expect(self, machine: Hashable, count: int) -> None:
        """Note how many bytes a machine has yet to send. It says so again after each break."""
        self._totals[machine] = self._received[machine] + count

    def add(self, machine: Hashable, count: int) -> None:
        self._received[machine] += count
        if time.monotonic() >= self._due:
            self._show()

    def finish(self) -> None:
        """Show how far the transfer has come in the end, if it was shown at all."""
        if self._due:
            self._show()
            print(end="\n" * self._redraws, file=sys.stderr)
            self._due = 0

    def _show(self) -> None:
        now, done = time.monotonic(), self.received
        if (total := max(sum(self._totals.copy().values()), done)) < _WORTH_SHOWING:
            return
        self._due = now + (_BETWEEN_REDRAWS if self._redraws else _BETWEEN_LINES)
        text = (
            f"fetching {self._title}: {100 * done // total}% of {show_bytes(total)}, at "
            f"{show_bytes(done / max(now - self._began, 0.001))}/s"
        )
        if self._redraws:
            print(f"\rddpw: {text}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            say(text)
