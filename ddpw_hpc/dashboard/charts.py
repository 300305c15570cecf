"""Logged metrics and the use of resources, thinned to what a chart can show."""

from __future__ import annotations

import itertools
from typing import Any

from ..control.monitor import metrics
from ..spec.errors import DdpwError
from ..store import metric_outlines
from ..store.metrics import Series
from .state import INTERVAL, Dashboard, Given
from .subject import Subject

_MOST_METRICS, _MOST_NODES, _MOST_CURVES = 48, 8, 32


def _use(subject: Subject) -> dict[str, dict[str, Series]]:
    """Return the use of each resource by node, for the latest attempt or a sweep's workers."""
    found: dict[str, dict[str, Series]] = {}
    attempts = subject.job.current().latest_attempts() if subject.trial is None else []
    nodes = ((a, node, use) for a in attempts for node, use in metric_outlines.usage(a).items())
    for attempt, node, use in itertools.islice(nodes, _MOST_NODES):
        arrival = attempt.arrivals().get(node)
        label = f"{attempt.path.parent.name} " * subject.is_sweep + f"node {node}"
        label += f" ({arrival.host})" if arrival else ""
        for name, series in use.items():
            found.setdefault(name, {})[label] = series
    return found


def _charts(subject: Subject) -> dict[str, Any]:
    logged = metrics.of(subject.job, subject.stages())
    return {
        "metrics": list(logged.items())[:_MOST_METRICS],
        "left_out": max(len(logged) - _MOST_METRICS, 0),
        "use": _use(subject),
    }


def charts(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return the series for the charts of a job or a trial."""
    subject = Subject.of(dashboard, given)
    return dashboard.shared.get(("charts", subject), INTERVAL, lambda: _charts(subject))


def _curves(subjects: tuple[Subject, ...], name: str) -> dict[str, Any]:
    logged = {
        one.trial: metrics.of(one.job, one.stages(), fetch=one is subjects[0]) for one in subjects
    }
    names = list(dict.fromkeys(name for found in logged.values() for name in found))
    name = name if name in names else min(names, key=lambda one: "loss" not in one, default="")
    lines = [(trial, found[name]) for trial, found in logged.items() if name in found]
    return {"names": names, "metric": name, "lines": lines}


def curves(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return one metric of several trials, whose indices are separated by commas."""
    indices, name = given.text("trials").split(","), given.text("metric")
    if len(indices) > _MOST_CURVES:
        raise DdpwError(f"At most {_MOST_CURVES} trials can be laid over each other.")
    subjects = tuple(Subject.of(dashboard, Given({**given.values, "trial": i})) for i in indices)
    return dashboard.shared.get(
        ("curves", subjects, name), INTERVAL, lambda: _curves(subjects, name)
    )
