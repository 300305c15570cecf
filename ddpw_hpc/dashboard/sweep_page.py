"""A sweep's table, sorted and paged on the server, and the points of its plot."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..control.reports import sweep_table
from ..control.reports.json_values import jsonable
from ..control.sweep import Sweep, rows_without_results
from ..store.folder import JobFolder
from .cache import NotYet
from .state import INTERVAL, Dashboard, Given, NotFound

_PAGE, _MOST_POINTS, _MOST_COLOURS = 100, 2000, 8
Row = dict[str, Any]


def _without_results(job: JobFolder) -> list[Row]:
    return [jsonable(row) for _, row in rows_without_results(Sweep(job))]


def _rows(dashboard: Dashboard, job: JobFolder) -> tuple[list[Row], int]:
    """Return a sweep's rows, and the number of completed trials whose results are still unread."""
    if not job.manifest.sweep:
        raise NotFound(f"{job.id} is a single job, which has no trials.")
    rows = dashboard.shared.get(("trials", job), INTERVAL, lambda: _without_results(job))
    completed = [row["index"] for row in rows if row["state"] == "completed"]
    with suppress(NotYet):
        dashboard.shared.get(
            ("results", job), INTERVAL / 2, lambda: dashboard.results.load(job, completed)
        )
    known = dict(dashboard.results.of(job))
    whole = (
        row | {"result": one.value, "error": one.problem} if (one := known.get(index)) else row
        for index, row in enumerate(rows)
    )
    return sweep_table.flatten(list(whole)), sum(index not in known for index in completed)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_measured(value: Any) -> bool:
    return _is_number(value) or value in ("nan", "inf", "-inf")  # As `jsonable` spells them.


def _sample(rows: list[Row], name: str) -> list[Row]:
    """Return few enough rows to plot. The best, the worst and some that diverged are among them."""
    finite = [row for row in rows if _is_number(row[name])]
    diverged = [row for row in rows if not _is_number(row[name])]
    step = len(rows) // _MOST_POINTS + 1
    extremes = [pick(finite, key=lambda row: row[name]) for pick in (min, max) if finite]
    chosen = {row["trial"] for row in (*finite[::step], *diverged[::step], *extremes)}
    return [row for row in rows if row["trial"] in chosen]


def _plot(rows: list[Row], columns: list[str], given: Given) -> dict[str, Any]:
    state = columns.index("state")
    across = [*columns[1:state], "trial"]
    measured = (*columns[state + 2 :], "seconds")
    up = [name for name in measured if any(_is_measured(row.get(name)) for row in rows)]
    variety = {name: len({repr(row.get(name)) for row in rows}) for name in across[:-1]}
    x = given.text("x")
    x = x if x in across else next((name for name, n in variety.items() if n > 1), "trial")
    y = given.text("y") if given.text("y") in up else next(iter(up), "")
    few = (name for name, n in variety.items() if name != x and 1 < n <= _MOST_COLOURS)
    colour = given.text("colour") or next(few, "")
    colour = colour if colour in variety else ""
    plotted = [row for row in rows if _is_measured(row.get(y))]
    points = [
        (
            row[x] if _is_number(row.get(x)) else sweep_table.cell(row.get(x)),
            row[y],
            row["trial"],
            sweep_table.cell(row.get(colour)) if colour else "",
        )
        for row in _sample(plotted, y)
    ]
    return {"across": across, "up": up, "x": x, "y": y, "colour": colour} | {
        "points": points,
        "count": len(plotted),
    }


def table(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return one page of a sweep's sorted table, and its plot."""
    rows, unread = _rows(dashboard, dashboard.job(given))
    columns, offset = sweep_table.columns(rows), given.number("offset") or 0
    # The column to sort by may be missing, as a result's column appears only with its first value.
    sort = given.text("sort") if given.text("sort").removeprefix("-") in columns else "trial"
    shown = sweep_table.order(rows, sort)[offset : offset + _PAGE]
    return {
        "columns": columns,
        "rows": [[rows[position].get(name) for name in columns] for position in shown],
        "sort": sort,
        "page": _PAGE,
        "more": offset + _PAGE < len(rows),
        "unread": unread,
        "plot": _plot(rows, columns, given),
    }
