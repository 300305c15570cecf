"""Answers that all tabs share, so that any number of them cost one query per interval."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")
_PATIENCE = 2.0
_MOST_KEPT = 128
_REST = 4
"""Slow work is repeated no sooner than after this many times its own duration."""
_LONGEST_REST = 60.0


class NotYet(Exception):
    """The answer is still being computed, so the page should ask again."""


class _Flight:
    """One computation of an answer in a thread of its own. `landed` is set when it has ended."""

    def __init__(self, work: Callable[[], Any], interval: float, previous: _Flight | None) -> None:
        self.began, self.stale_at = time.monotonic(), float("inf")
        self.previous, self.landed = previous, threading.Event()
        self._value: Any = None
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=[work, interval], daemon=True).start()

    def _run(self, work: Callable[[], Any], interval: float) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        now = time.monotonic()
        self.stale_at = now + max(interval, min(_REST * (now - self.began), _LONGEST_REST))
        self.landed.set()
        self.previous = None

    def outcome(self) -> Any:
        """Return the computed value, or raise the error that the computation raised."""
        if self._error:
            raise self._error
        return self._value


class Cache:
    """A cache whose answers are computed in threads, so that no request waits long.

    A browser has few connections, and requests that waited for a silent host would take them all.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._flights: dict[Hashable, _Flight] = {}

    def get(self, key: Hashable, interval: float, work: Callable[[], T]) -> T:
        """Return the outcome of `work`, which is computed again once it is `interval` old.

        While slow work goes on, return its previous outcome, or raise NotYet if there is none.
        """
        with self._lock:
            flight = self._flights.pop(key, None)
            if flight is None or (flight.landed.is_set() and time.monotonic() >= flight.stale_at):
                flight = _Flight(work, interval, flight)
            self._flights[key] = flight
            if len(self._flights) > _MOST_KEPT:
                del self._flights[next(iter(self._flights))]
        previous = flight.previous
        if flight.landed.wait(max(flight.began + _PATIENCE - time.monotonic(), 0)):
            return cast(T, flight.outcome())
        if previous is None:
            raise NotYet
        return cast(T, previous.outcome())

    def expire(self) -> None:
        """Drop all finished answers, because an action has made them out of date."""
        with self._lock:
            self._flights = {k: f for k, f in self._flights.items() if not f.landed.is_set()}
