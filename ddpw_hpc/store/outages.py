"""Sitting out a shared file system's stale handles, outages and lost mounts."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from ..spec.errors import StoreError
from ..spec.messages import say
from ..spec.units import show_seconds

LONGEST = 360.0
"""How many seconds of outage a running job, or a caller that waits for one, sits out."""
_BRIEF = 10.0
# NFS, Lustre and FUSE answer with these while their server is away.
_PASSING = frozenset(
    {
        errno.ESTALE,
        errno.EIO,
        errno.ENOTCONN,
        errno.ETIMEDOUT,
        errno.EHOSTDOWN,
        errno.EHOSTUNREACH,
        errno.ESHUTDOWN,
        errno.ECONNABORTED,
        errno.ECONNRESET,
    }
)

T = TypeVar("T")
_relied_on: ContextVar[tuple[Path | None, float]] = ContextVar("relied_on", default=(None, _BRIEF))
_gave_up: float | None = None
"""The patience that has run out in the present outage."""


class OutageError(StoreError):
    """A file system has failed for longer than we wait."""


@contextmanager
def relying_on(job: Path, patience: float = LONGEST) -> Iterator[None]:
    """Within the block, wait this long for a failing file system, and for a vanished job folder."""
    token = _relied_on.set((job, patience))
    try:
        yield
    finally:
        _relied_on.reset(token)


def patiently(call: Callable[[], T], path: Path) -> T:
    """Return what `call` returns, and repeat it while the file system that holds `path` fails.

    Once one call has waited in vain, the next ones do not wait until a call has succeeded again.
    That does not hold for a caller's own timeout, after which it may well wait again.
    """
    global _gave_up
    start, told = time.monotonic(), False
    while True:
        try:
            result = call()
        except OSError as error:
            if not (trouble := _trouble(error)):
                raise
            (cause, patience), waited = trouble, time.monotonic() - start
            if _gave_up == patience or waited >= patience:
                _gave_up = patience if patience in (_BRIEF, LONGEST) else _gave_up
                raise OutageError(
                    f"The file system that holds {path} has failed for "
                    f"{show_seconds(max(patience, 1))}: {cause}."
                ) from error
            if waited > 3 and not told:
                told = True
                with suppress(OSError):  # Our log may be on the same file system.
                    say(f"waiting for the file system that holds {path}: {cause}.")
            time.sleep(min(max(waited / 4, 0.01), 2, patience - waited))
        else:
            _gave_up = None
            return result


def _trouble(error: OSError) -> tuple[str, float] | None:
    """Return an error's cause and how long to wait for it to pass, or None if it will not."""
    job, patience = _relied_on.get()
    if error.errno in _PASSING:
        return os.strerror(error.errno), patience
    if error.errno != errno.ENOENT or job is None or os.path.exists(job / "job.json"):
        return None
    if os.path.isdir(job.parent):
        return "the job's folder is gone, so it may have been deleted", min(patience, _BRIEF)
    return "the folder of all jobs is gone, so its mount may have been lost", patience
