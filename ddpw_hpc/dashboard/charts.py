"""Logged metrics and the use of resources, thinned to what a chart can show."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ..control.monitor import metrics
from ..store.metrics import Series, read_usage
from .state import INTERVAL, Dashboard, Given
from .subject import Subject

_BLOCKS, _STRETCHES = 128, 200
_MOST_METRICS, _MOST_NODES = 48, 8


def _thinned(series: Series) -> Series:
    """Return the series with few enough points for a chart.

    Each stretch of it keeps its lowest and highest point and a NaN, so that no spike is lost.
    """
    if len(series) <= 2 * _STRETCHES:
        return series
    kept = dict([series[0], series[-1]])
    bounds = (len(series) * index // _STRETCHES for index in range(_STRETCHES + 1))
    for start, stop in itertools.pairwise(bounds):
        points = series[start:stop]
        finite = sorted((p for p in points if math.isfinite(p[1])), key=lambda point: point[1])
        kept.update(
            [*finite[:1], *finite[-1:], *[p for p in points if not math.isfinite(p[1])][:1]]
        )
    return sorted(kept.items())


def _use(subject: Subject) -> dict[str, dict[str, Series]]:
    """Return the use of each resource by node, for the latest attempt or a sweep's workers."""
    found: dict[str, dict[str, Series]] = {}
    attempts = subject.job.current().latest_attempts() if subject.trial is None else []
    nodes = ((a, node, use) for a in attempts for node, use in read_usage(a, _BLOCKS).items())
    for attempt, node, use in itertools.islice(nodes, _MOST_NODES):
        arrival = attempt.arrivals().get(node)
        label = f"{attempt.path.parent.name} " * subject.is_sweep + f"node {node}"
        label += f" ({arrival.host})" if arrival else ""
        for name, series in use.items():
            found.setdefault(name, {})[label] = _thinned(series)
    return found


def _charts(subject: Subject) -> dict[str, Any]:
    logged = metrics.of(subject.job, subject.stages(), blocks=_BLOCKS)
    shown = itertools.islice(logged.items(), _MOST_METRICS)
    return {
        "metrics": [(name, _thinned(series)) for name, series in shown],
        "left_out": max(len(logged) - _MOST_METRICS, 0),
        "use": _use(subject),
    }


def charts(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return the series for the charts of a job or a trial."""
    subject = Subject.of(dashboard, given)
    return dashboard.shared.get(("charts", subject), INTERVAL, lambda: _charts(subject))
