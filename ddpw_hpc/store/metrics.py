"""What `context().log` records: a line of JSON for each call, in a file for each rank."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .folder import Attempt, numbered
from .outages import patiently

Series = list[tuple[float, float]]
"""Pairs of a step and a value, in order of rising step."""
SUFFIX = ".metrics"
_BLOCK = 4096


def path_of(stage: Path, rank: int) -> Path:
    return stage / f"rank-{rank}{SUFFIX}"


def usage_path(stage: Path, node: int) -> Path:
    """Return the file of a node's resource use. It is a metrics file with seconds as steps."""
    return stage / f"usage-{node}{SUFFIX}"


def encode(step: float, when: float, values: dict[str, float]) -> bytes:
    return json.dumps([step, round(when, 3), values], separators=(",", ":")).encode() + b"\n"


def _lines(path: Path, blocks: int | None) -> Iterator[bytes]:
    with open(path, "rb") as file:
        size = file.seek(0, 2)
        if blocks is None or size <= 2 * blocks * _BLOCK:
            file.seek(0)
            yield from file
            return
        for index in range(blocks):
            if start := (size - _BLOCK) * index // (blocks - 1):
                file.seek(start)
                file.readline()
            else:
                file.seek(0)
            yield from file.readlines(_BLOCK)
        file.seek(max(0, size - 16 * _BLOCK))  # Include the last line, even a long one.
        yield from file.read().splitlines()[-2:]


def _read_lines(path: Path, blocks: int | None) -> list[bytes]:
    try:
        return patiently(lambda: list(_lines(path, blocks)), path)
    except OSError:  # A rank may have logged nothing in this attempt.
        return []


def _of_rank(paths: Iterable[Path], blocks: int | None) -> dict[str, Series]:
    found: dict[str, Series] = {}
    for path in paths:
        for line in _read_lines(path, blocks):
            with suppress(ValueError, TypeError, AttributeError):  # A kill can cut a line short.
                step, _, values = json.loads(line)
                for name, value in values.items():
                    point, series = (step + 0, value + 0), found.setdefault(name, [])
                    while series and series[-1][0] >= step:  # The task resumed at this step.
                        series.pop()
                    series.append(point)
    return found


def read(stages: list[Attempt], blocks: int | None = None) -> dict[str, Series]:
    """Return each metric's series, from the lowest rank that logged it.

    With `blocks`, only that many evenly spaced blocks of a long file are read, and its end.
    """
    ranks = {rank for stage in stages for rank in numbered(stage.names(), "rank", SUFFIX)}
    found: dict[str, Series] = {}
    for rank in sorted(ranks):
        for name, series in _of_rank((path_of(s.path, rank) for s in stages), blocks).items():
            found.setdefault(name, series)
    return found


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
    """Return each metric's last value, from the lowest rank that logged it. Nothing is sampled."""
    by_rank: dict[int, dict[str, float]] = {}
    for stage in stages:
        for rank in numbered(stage.names(), "rank", SUFFIX):
            path = path_of(stage.path, rank)
            by_rank.setdefault(rank, {}).update(patiently(functools.partial(_last_in, path), path))
    found: dict[str, float] = {}
    for _, values in sorted(by_rank.items()):
        found |= {name: value for name, value in values.items() if name not in found}
    return found


def read_usage(stage: Attempt, blocks: int | None = None) -> dict[int, dict[str, Series]]:
    """Return the series of each node's resource use. A short attempt has none."""
    nodes = numbered(stage.names(), "usage", SUFFIX)
    return {node: _of_rank([usage_path(stage.path, node)], blocks) for node in nodes}
