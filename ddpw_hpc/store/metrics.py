"""What `context().log` records: a line of JSON for each call, in a file for each rank."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .folder import Attempt, numbered
from .outages import patiently

Point = tuple[float, float]
"""A step and a value."""
Series = list[Point]
"""Points in order of rising step."""
SUFFIX = ".metrics"
_END = 1 << 16


def path_of(stage: Path, rank: int) -> Path:
    return stage / f"rank-{rank}{SUFFIX}"


def usage_path(stage: Path, node: int) -> Path:
    """Return the file of a node's resource use. It is a metrics file with seconds as steps."""
    return stage / f"usage-{node}{SUFFIX}"


def encode(step: float, when: float, values: dict[str, float]) -> bytes:
    return json.dumps([step, round(when, 3), values], separators=(",", ":")).encode() + b"\n"


def points_in(lines: Iterable[bytes]) -> Iterator[tuple[str, Point]]:
    """Yield each name and point in these lines of a metrics file."""
    for line in lines:
        try:
            step, _, values = json.loads(line)
            yield from [(name, (step + 0, value + 0)) for name, value in values.items()]
        except (ValueError, TypeError, AttributeError):  # A kill can cut a line short.
            continue


def paths_by_rank(stages: list[Attempt]) -> list[list[Path]]:
    """Return the metrics files of each rank that has any, from the lowest rank up."""
    found: dict[int, list[Path]] = {}
    for stage in stages:
        for rank in numbered(stage.names(), "rank", SUFFIX):
            found.setdefault(rank, []).append(path_of(stage.path, rank))
    return [found[rank] for rank in sorted(found)]


def _lines(path: Path, most: int | None = None) -> list[bytes]:
    """Return the lines of a file, or of its last `most` bytes."""

    def lines() -> list[bytes]:
        with open(path, "rb") as file:
            file.seek(max(file.seek(0, 2) - most, 0) if most else 0)
            return file.readlines()

    return patiently(lines, path)


def read(stages: list[Attempt]) -> dict[str, Series]:
    """Return each metric's whole series, from the lowest rank that logged it."""
    found: dict[str, Series] = {}
    for paths in paths_by_rank(stages):
        own: dict[str, Series] = {}
        for name, point in points_in(line for path in paths for line in _lines(path)):
            series = own.setdefault(name, [])
            while series and series[-1][0] >= point[0]:  # The task resumed at this step.
                series.pop()
            series.append(point)
        found |= {name: series for name, series in own.items() if name not in found}
    return found


def last_step(stages: list[Attempt]) -> float:
    """Return the highest step that a rank has logged last, or -1. Only files' ends are read."""
    steps: list[float] = [-1]
    for paths in paths_by_rank(stages):
        lines = (line for path in reversed(paths) for line in reversed(_lines(path, _END)))
        with suppress(OSError):
            steps += [step for _, (step, _) in itertools.islice(points_in(lines), 1)]
    return max(steps)


@functools.lru_cache(maxsize=1 << 14)
def _memory_of(path: Path) -> list[tuple[int, dict[str, float]]]:
    """Return a cell for how much of a file has been read, and the last values up to there."""
    return [(0, {})]


def _last_in(path: Path) -> dict[str, float]:
    """Return the last value of each name in a file. A later call reads only what has been added."""
    offset, known = (memory := _memory_of(path))[0]
    with open(path, "rb") as file:
        offset, values = (offset, dict(known)) if file.seek(0, 2) >= offset else (0, {})
        file.seek(offset)
        for line in (line for line in file if line.endswith(b"\n")):
            offset += len(line)
            with suppress(ValueError, TypeError, AttributeError, LookupError):
                values |= {name: value + 0 for name, value in json.loads(line)[2].items()}
    memory[0] = offset, values
    return values


def last_values(stages: list[Attempt]) -> dict[str, float]:
    """Return each metric's last value, from the lowest rank that logged it."""
    found: dict[str, float] = {}
    for paths in paths_by_rank(stages):
        own: dict[str, float] = {}
        for path in paths:
            own |= patiently(functools.partial(_last_in, path), path)
        found |= {name: value for name, value in own.items() if name not in found}
    return found
