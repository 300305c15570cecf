"""Showing how far a fit has come: a bar on a terminal, and plain lines for logs."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Mapping

from ..spec.units import show_seconds

_REDRAW, _LINE, _WIDTH = 0.5, 30.0, 20


def _shown(values: Mapping[str, float]) -> str:
    return "".join(f", {name} {value:.4g}" for name, value in values.items())


class Progress:
    """The progress display. It prints only if it `speaks`, and draws a bar only if it is `live`."""

    def __init__(self, *, speaks: bool, live: bool) -> None:
        self._speaks, self._live = speaks, live
        self._drawn = 0
        self._next_line, self._next_bar = time.monotonic() + _LINE, 0.0
        self._first = (time.monotonic(), 0)

    def begin(self, position: int) -> None:
        """Start to measure the speed, from this position in the epoch."""
        self._first = (time.monotonic(), position)

    def update(
        self, epoch: int, position: int, length: int | None, values: Mapping[str, float]
    ) -> None:
        """Redraw the bar or print a line, if one is due."""
        now = time.monotonic()
        is_line = now >= self._next_line and not sys.stdout.isatty()
        if not self._speaks or not (is_line or (self._live and now >= self._next_bar)):
            return
        rate = (position - self._first[1]) / max(now - self._first[0], 1e-9)
        text, bar = f"batch {position}", ""
        if length:
            text += f"/{length}, {show_seconds((length - position) / rate)} left"
            bar = f" [{'#' * (_WIDTH * position // length):.<{_WIDTH}}]"
        text += f", {rate:.3g}/s{_shown(values)}"
        if is_line:
            self._line(f"epoch {epoch}: {text}")
        else:
            columns = shutil.get_terminal_size((120, 24)).columns
            text = f"epoch {epoch}{bar} {text}"[: columns - 1]
            # In a log, end the bar with a carriage return, so that the task's own prints replace
            # it.
            print(f"\r{text:<{self._drawn}}", end="" if sys.stdout.isatty() else "\r", flush=True)
            self._drawn, self._next_bar = len(text), now + _REDRAW

    def epoch_ended(self, row: Mapping[str, float]) -> None:
        values = {name: value for name, value in row.items() if name not in ("epoch", "step")}
        if self._speaks:
            self._line(f"epoch {row['epoch']}: step {row['step']}{_shown(values)}")

    def clear(self) -> None:
        """Remove the bar, before anything else is printed."""
        if self._drawn:
            print(f"\r{'':<{self._drawn}}\r", end="", flush=True)
            self._drawn = 0

    def _line(self, text: str) -> None:
        self.clear()
        print(text, flush=True)
        self._next_line = time.monotonic() + _LINE
