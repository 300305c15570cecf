"""Whether another attempt follows one that has ended."""

from __future__ import annotations

import dataclasses

from ..spec.platform import Platform
from ..spec.retry import DEFAULT_ATTEMPTS, DEFAULT_REASONS, Retry
from ..store.schema import End


def final_end(end: End, platform: Platform, used: int) -> End | None:
    """Return the job's end if this attempt is its last, or None if another follows."""
    retry = platform.retry or Retry(DEFAULT_ATTEMPTS, DEFAULT_REASONS)
    # A killed agent on a healthy node was most likely meant to die, or will be killed again.
    killed = platform.retry is None and end.failure is not None and end.failure.kind == "killed"
    if killed or end.reason not in (*retry.on, "requeued"):
        return end
    if used < retry.max_attempts:
        return None
    note = f"That was attempt {used} of at most {retry.max_attempts}; `retry` sets the bound."
    return dataclasses.replace(end, note=note)
