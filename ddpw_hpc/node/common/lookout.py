"""Looking at a folder no more often than is useful, because each look costs the file server."""

from __future__ import annotations

import math
import time

from ...store.folder import Folder

_SHORTEST_PAUSE = 0.02
_FEW_NODES, _PAUSE_OF_MANY = 4, 2.0
_REFRESH_EVERY = 5.0


class Lookout:
    """The latest listing of one folder, and the time of the next."""

    def __init__(
        self, folder: Folder, every: float = 1.0, *, is_quiet: bool = False, nodes: int = 1
    ) -> None:
        """Look `every` so many seconds. In a folder that `is_quiet`, the first look waits too.

        The more `nodes` wait at the folder together, the less eagerly each of them looks. Both
        the number of listings and their length grow with the nodes, so the pause is quadratic.
        """
        now = time.monotonic()
        self._shortest = min(_SHORTEST_PAUSE * max(nodes / _FEW_NODES, 1) ** 2, _PAUSE_OF_MANY)
        self._folder, self._every = folder, max(every, self._shortest)
        self._names: list[str] = []
        self._next, self._refreshed = now + every * is_quiet, now
        self._waiting_since: float | None = None

    def names(self, *, at_once: bool = False, waiting: bool = False) -> list[str]:
        """Return the folder's names, from a new listing if one is due or wanted `at_once`.

        While the caller is `waiting` for a file, looks are frequent at first and then slow down.
        """
        now = time.monotonic()
        if waiting != (self._waiting_since is not None):
            self._waiting_since = now if waiting else None
            at_once = at_once or waiting
        if at_once or now >= self._next:
            waited = math.inf if self._waiting_since is None else now - self._waiting_since
            fresh = now - self._refreshed >= min(max(waited / 2, 0.3), _REFRESH_EVERY)
            self._names = self._folder.names(fresh=fresh)
            self._refreshed = now if fresh else self._refreshed
            self._next = now + min(max(waited / 4, self._shortest), self._every)
        return self._names

    def pause(self) -> float:
        """Return the seconds until the next look is due."""
        return max(self._next - time.monotonic(), 0)
