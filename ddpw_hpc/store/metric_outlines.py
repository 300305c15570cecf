"""Metrics for a view: each series is thinned, and a later look reads only what has been added."""

from __future__ import annotations

import functools
import json
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from . import metrics
from .folder import Attempt, numbered
from .metrics import Series
from .outages import patiently
from .thinning import Thinned

_CHUNK = 1 << 20


def _opened(path: Path) -> BinaryIO:
    return patiently(lambda: open(path, "rb"), path)


class _Reader:
    """The thinned series of one rank, or of one node's use, and how far its files were read."""

    def __init__(self) -> None:
        self._series: dict[str, Thinned] = {}
        self._offsets: dict[Path, int] = {}

    def read(self, paths: list[Path], taken: Collection[str]) -> dict[str, Series]:
        """Return the series in these files, one for each attempt, without the `taken` names."""
        if list(self._offsets) != paths[: len(self._offsets)] or not self._go_on(paths, taken):
            self._series, self._offsets = {}, {}
            self._go_on(paths, taken)
        while not all(one.is_exact for one in self._series.values()):
            self._series = {name: one.again() for name, one in self._series.items()}
            self._offsets = {}
            self._go_on(paths, taken)
        found = {name: one.points() for name, one in self._series.items() if name not in taken}
        return {name: points for name, points in found.items() if points}

    def _go_on(self, paths: list[Path], taken: Collection[str]) -> bool:
        """Read the new lines. Return False if any belongs before one that has been read."""
        keys = [f"{json.dumps(name)}:".encode() for name in taken]
        for path in paths:
            self._offsets.setdefault(path, 0)
            is_last = path == next(reversed(self._offsets))
            with suppress(FileNotFoundError), _opened(path) as file:
                if file.seek(0, 2) < self._offsets[path]:
                    return False
                file.seek(self._offsets[path])
                while data := (file.read(_CHUNK) + file.readline()).rpartition(b"\n")[0]:
                    if not is_last:
                        return False
                    # Most ranks log nothing but the names of rank 0, which need not be parsed.
                    if data.count(b'":') != sum(map(data.count, keys)):
                        self._add(data, taken)
                    self._offsets[path] = file.seek(self._offsets[path] + len(data) + 1)
        return True

    def _add(self, data: bytes, taken: Collection[str]) -> None:
        for name, point in metrics.points_in(data.split(b"\n")):
            if name not in taken:
                if name not in self._series:
                    self._series[name] = Thinned()
                self._series[name].add(point)


@functools.lru_cache(maxsize=128)
def _readers_for(stage: Path) -> tuple[threading.Lock, dict[str, _Reader]]:
    """Return the readers, by file name, of the job or trial that begins with this stage."""
    return threading.Lock(), {}


def _read(stage: Attempt, paths: list[Path], taken: Collection[str] = ()) -> dict[str, Series]:
    lock, readers = _readers_for(stage.path)
    with lock:
        # A reader that is interrupted in the middle of a chunk must not be used again.
        reader = readers.pop(paths[0].name, None) or _Reader()
        found = reader.read(paths, taken)
        readers[paths[0].name] = reader
    return found


def logged(stages: list[Attempt]) -> dict[str, Series]:
    """Return each metric's thinned series, from the lowest rank that logged it."""
    found: dict[str, Series] = {}
    for paths in metrics.paths_by_rank(stages):
        found |= _read(stages[0], paths, found.keys())
    return found


def usage(stage: Attempt) -> dict[int, dict[str, Series]]:
    """Return the thinned series of each node's resource use. A short attempt has none."""
    nodes = numbered(stage.names(), "usage", metrics.SUFFIX)
    return {node: _read(stage, [metrics.usage_path(stage.path, node)]) for node in nodes}
