"""A job's logged metrics, as data and as a line of text each."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...spec.messages import printable
from ...store import metrics
from ...store.changes import METRICS
from ...store.folder import Attempt, JobFolder
from ...store.metrics import Series
from . import downloads

_BARS = "▁▂▃▄▅▆▇█"
_MOST_SHOWN = 12


def of(
    job: JobFolder,
    stages: list[Attempt] | None = None,
    *,
    blocks: int | None = 64,
    fetch: bool = True,
) -> dict[str, Series]:
    """Return a job's metrics by name, across all attempts or the given `stages`.

    A long series is sampled unless `blocks` is None, but its latest values are always kept.
    """
    if fetch:
        downloads.bring(job, METRICS)
    return metrics.read(job.attempts() if stages is None else stages, blocks)


def latest(found: dict[str, Series]) -> dict[str, dict[str, float]]:
    return {name: {"step": series[-1][0], "value": series[-1][1]} for name, series in found.items()}


def sparkline(series: Series, width: int = 24) -> str:
    """Draw a series as bars, each the mean of a stretch. `!` marks a NaN or an infinity."""
    count = min(width, len(series))
    parts = [
        series[len(series) * i // count : len(series) * (i + 1) // count] for i in range(count)
    ]
    means = [sum(value / len(part) for _, value in part) for part in parts]
    finite = [mean for mean in means if math.isfinite(mean)] or [0]
    low, span = min(finite) / 2, max(finite) / 2 - min(finite) / 2
    flat = span <= abs(low) * 1e-12
    return "".join(
        _BARS[3 if flat else round((mean / 2 - low) / span * 7)] if math.isfinite(mean) else "!"
        for mean in means
    )


def lines(found: dict[str, Series]) -> Iterator[str]:
    for name, series in list(found.items())[:_MOST_SHOWN]:
        step, value = series[-1]
        shown = printable(name)
        yield f"  {shown}: {value:.6g} at step {step:.15g}  {sparkline(series)}"
    if len(found) > _MOST_SHOWN:
        yield f"  and {len(found) - _MOST_SHOWN} more, which --json shows."
