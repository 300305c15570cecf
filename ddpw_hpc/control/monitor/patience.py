"""How long a waiting caller sits out a failing file system."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...spec.errors import WaitTimeoutError
from ...store import outages
from ...store.folder import JobFolder

# Even a caller with no time left tries again after a stale handle.
_LEAST = 0.2
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


def time_left() -> float:
    """Return the seconds until the first timeout of the enclosing `sitting_out` blocks."""
    return max(_deadline.get() - time.monotonic(), 0)


def left_of(timeout: float | None, start: float) -> float | None:
    """Return what is left of a timeout that began at `start` on the monotonic clock."""
    return None if timeout is None else max(start + timeout - time.monotonic(), 0)


@contextmanager
def sitting_out(job: JobFolder, timeout: float | None = None) -> Iterator[None]:
    """Within the block, wait for the job's file system, but not beyond `timeout` seconds.

    The patience of each call is fixed on entry, so a loop enters an inner block for each turn.
    A generator must leave the block before it yields.
    """
    left = min(time_left(), math.inf if timeout is None else timeout)
    token = _deadline.set(time.monotonic() + left)
    try:
        with outages.relying_on(job.path, min(max(left, _LEAST), outages.LONGEST)):
            yield
    except outages.OutageError as error:
        if time_left():
            raise
        raise WaitTimeoutError(f"The wait for job {job.id} has timed out. {error}") from error
    finally:
        _deadline.reset(token)
