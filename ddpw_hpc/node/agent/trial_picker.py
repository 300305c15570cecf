"""Choosing the trial that a sweep's worker claims next."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from itertools import islice

from ...store.schema import Try
from ...store.trials import Trials

Due = tuple[int, Try | None]
"""A trial that waits for a worker, with its latest try."""
_HALF_LIFE = 5.0


class TrialPicker:
    """The due trials, in an order that keeps one worker out of the others' way.

    Workers that all want the first free trial race for it, and each loser has paid the file server
    for nothing. So a worker that loses races draws from several of the first free trials. Their
    number halves every few seconds, so trials that take longer than that start in order.
    """

    def __init__(self, trials: Trials, workers: int) -> None:
        self._trials, self._widest = trials, 2 * workers
        self._has_rivals = False
        self._width, self._widened = 1.0, time.monotonic()
        self._random = random.Random()  # The ranks inherit the state of the shared generator.

    def __iter__(self) -> Iterator[Due]:
        """Yield trials until none is due. It takes several passes, as one may become due again."""
        while ahead := list(islice(due := self._trials.due(), 1)):
            yield from self._one_pass(ahead, due)

    def lost_race(self) -> None:
        """Note that another worker has claimed the trial that was yielded last."""
        if self._has_rivals:  # The first loss only shows that the pass's listing has grown old.
            self._width = min(4 * self._current_width(), self._widest)
            self._widened = time.monotonic()
        self._has_rivals = True

    def _current_width(self) -> float:
        age = time.monotonic() - self._widened
        return max(1.0, self._width * float(0.5 ** (age / _HALF_LIFE)))

    def _one_pass(self, ahead: list[Due], due: Iterator[Due]) -> Iterator[Due]:
        while ahead := ahead or list(islice(due, 1)):
            # One listing costs less than a lost race for each trial that others have taken.
            begun = self._trials.begun_beside(ahead[0][0]) if self._has_rivals else set()
            width = round(self._current_width())
            ahead = list(_free(iter(ahead), begun))
            ahead += islice(_free(due, begun), max(width - len(ahead), 0))
            if ahead:
                yield ahead.pop(self._random.randrange(min(width, len(ahead))))


def _free(due: Iterator[Due], begun: set[int]) -> Iterator[Due]:
    return ((trial, record) for trial, record in due if record or trial not in begun)
