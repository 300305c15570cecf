"""Thinning a series as it grows, in bounded memory, without losing what a reader looks for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from .metrics import Point, Series

_MOST_STRETCHES = 256
_RECENT = 64
_value = itemgetter(1)


class _Stretch(NamedTuple):
    """What is kept of `length` points in a row: the lowest, the highest and the first NaN."""

    length: int
    first: Point
    last_step: float
    kept: Series


def _stretch(length: int, first: Point, last_step: float, points: Series) -> _Stretch:
    finite = [point for point in points if -math.inf < point[1] < math.inf]
    kept = [min(finite, key=_value), max(finite, key=_value)] if finite else []
    if len(finite) < len(points):
        kept.append(next(point for point in points if not -math.inf < point[1] < math.inf))
    return _Stretch(length, first, last_step, sorted(dict(kept).items()))


def _joined(a: _Stretch, b: _Stretch) -> _Stretch:
    return _stretch(a.length + b.length, a.first, b.last_step, a.kept + b.kept)


def _extend(stretches: list[_Stretch], points: Series, length: int) -> None:
    """Add points to stretches that are to have this length each."""
    for start in range(0, len(points), length):
        part = points[start : start + length]
        new = _stretch(len(part), part[0], part[-1][0], part)
        if stretches and stretches[-1].length + new.length <= length:
            new = _joined(stretches.pop(), new)
        stretches.append(new)


class Thinned:
    """A series of which the first and last points are kept, and the extremes of each stretch.

    A step that is logged again voids the points from that step on. If that cuts a stretch in two,
    the extremes of its first part are unknown. The series must then be fed again from its start,
    to the object that `again` returns, which leaves those points out from the beginning.
    """

    def __init__(self, cuts: Iterable[tuple[int, float]] = ()) -> None:
        self._stretches: list[_Stretch] = []
        self._recent: Series = []
        self._length, self._count = 1, 0
        self._cuts = list(cuts)
        """For each such cut: how many points had come before it, and its step."""
        self._ahead: list[tuple[int, float]] = []
        """The cuts that are still to come and that no later one covers, with the next one last."""
        for cut in sorted(self._cuts, reverse=True):
            self._ahead += [cut] * (not self._ahead or cut[1] < self._ahead[-1][1])
        self.is_exact = True

    def again(self) -> Thinned:
        return Thinned(self._cuts)

    def add(self, point: Point) -> None:
        step, recent = point[0], self._recent
        self._count += 1
        while self._ahead and self._ahead[-1][0] < self._count:
            self._ahead.pop()
        if self._ahead and step >= self._ahead[-1][1]:
            return
        while recent and recent[-1][0] >= step:
            recent.pop()
        while not recent and self._stretches and self._stretches[-1].last_step >= step:
            if self._stretches.pop().first[0] < step:
                self._cuts.append((self._count - 1, step))
                self.is_exact = False
            self._length = self._length if self._stretches else 1
        recent.append(point)
        if len(recent) == 2 * _RECENT:
            _extend(self._stretches, recent[:_RECENT], self._length)
            del recent[:_RECENT]
            if len(self._stretches) > _MOST_STRETCHES:
                self._halve()

    def _halve(self) -> None:
        old, self._length = self._stretches, 2 * self._length
        self._stretches = [*map(_joined, old[::2], old[1::2]), *old[-1:] * (len(old) % 2)]

    def points(self) -> Series:
        stretches = list(self._stretches)
        _extend(stretches, self._recent, self._length)
        kept = (point for stretch in stretches for point in stretch.kept)
        ends = [stretches[0].first, self._recent[-1]] if self._recent else []
        return sorted(dict([*kept, *ends]).items())
