"""A job's logged metrics, as data and as a line of text each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ...spec.messages import printable
from ...store import metric_outlines, metrics
from ...store.changes import METRICS
from ...store.folder import Attempt, JobFolder
from ...store.metrics import Series
from . import downloads

_BARS = "▁▂▃▄▅▆▇█"
_MOST_SHOWN = 12


def of(
    job: JobFolder, stages: list[Attempt] | None = None, *, whole: bool = False, fetch: bool = True
) -> dict[str, Series]:
    """Return a job's metrics by name, across all attempts or the given `stages`.

    Without `whole`, a long series is thinned. It keeps its last value, its extremes and its NaNs.
    """
    if fetch:
        downloads.bring(job, METRICS)
    read = metrics.read if whole else metric_outlines.logged
    return read(job.attempts() if stages is None else stages)


def latest(found: dict[str, Series]) -> dict[str, dict[str, float]]:
    return {name: {"step": series[-1][0], "value": series[-1][1]} for name, series in found.items()}


def sparkline(series: Series, width: int = 24) -> str:
    """Draw a series as bars, one for each stretch. `!` marks a NaN or an infinity.

    A bar shows the series' highest or lowest value if that lies in its stretch, and else the mean.
    """
    count, halves = min(width, len(series)), [value / 2 for _, value in series]
    finite = [half for half in halves if math.isfinite(half)] or [0]
    low, high = min(finite), max(finite)

    def bar(part: list[float]) -> str:
        if not all(map(math.isfinite, part)):
            return "!"
        if high - low <= abs(low) * 1e-12:
            return _BARS[3]
        mean = sum(half / len(part) for half in part)
        # A value that the series keeps coming back to is no spike.
        rare = [one for one in (high, low) if one in part and finite.count(one) <= count]
        return _BARS[min(max(round(((rare or [mean])[0] - low) / (high - low) * 7), 0), 7)]

    bounds = (len(series) * index // count for index in range(count + 1))
    return "".join(bar(halves[start:stop]) for start, stop in itertools.pairwise(bounds))


def lines(found: dict[str, Series]) -> Iterator[str]:
    for name, series in list(found.items())[:_MOST_SHOWN]:
        step, value = series[-1]
        shown = printable(name)
        yield f"  {shown}: {value:.6g} at step {step:.15g}  {sparkline(series)}"
    if len(found) > _MOST_SHOWN:
        yield f"  and {len(found) - _MOST_SHOWN} more, which --json shows."
