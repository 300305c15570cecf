"""Saying which of a job's ranks wait for a debugger."""

from __future__ import annotations

import time
from collections.abc import Iterator

from ...spec.units import show_seconds
from ...store import pauses
from ...store.folder import JobFolder
from ...store.schema import End


def lines(job: JobFolder, end: End | None) -> Iterator[str]:
    """Yield a sentence for each paused rank. A sweep's are noted beside their worker's attempt."""
    for attempt in () if end else job.current().latest_attempts():
        for pause in () if attempt.end() else pauses.current(attempt):
            who = f"Rank {pause.rank}" + f" of trial {pause.trial}" * (pause.trial is not None)
            if pause.state == pauses.ATTACHED:
                yield f"{who} is in a debugger at {pause.where}."
            else:
                left = show_seconds(round(max(pause.until - time.time(), 0)))
                yield (
                    f"{who} is paused at {pause.where}, and waits {left} more for "
                    f"`{pause.command(job.id)}`."
                )
