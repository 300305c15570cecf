"""A sweep's table as flat rows: their columns, their order, and CSV."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

from ...spec.errors import DdpwError, did_you_mean

OWN_COLUMNS = ("trial", "state", "seconds", "result", "error")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def flatten(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Flatten `Sweep.table`, with a column for each parameter, key of a result, and metric.

    A metric gives way to a column of the same name in any row, so that no column mixes the two.
    """
    flat = [_without_metrics(row) for row in rows]
    taken = {*OWN_COLUMNS, *(name for row in flat for name in row)}
    return [
        own | {f"metric.{k}" if k in taken else k: v for k, v in row["metrics"].items()}
        for own, row in zip(flat, rows, strict=True)
    ]


def _without_metrics(row: dict[str, Any]) -> dict[str, Any]:
    parameters = {
        f"parameter.{k}" if k in OWN_COLUMNS else k: v for k, v in row["parameters"].items()
    }
    values = row["result"] if isinstance(row["result"], dict) else {None: row["result"]}
    taken = {*parameters, *OWN_COLUMNS}
    results = {
        "result" if k is None else f"result.{k}" if k in taken else k: v for k, v in values.items()
    }
    seconds = row["seconds"] and round(row["seconds"], 3)
    return {
        "trial": row["index"],
        **parameters,
        "state": "pruned" if row.get("pruned") and row["state"] == "completed" else row["state"],
        "seconds": seconds,
        **results,
        "error": row["error"],
    }


def columns(rows: list[dict[str, Any]]) -> list[str]:
    used = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    parameters = dict.fromkeys(
        name for row in rows for name in list(row)[: list(row).index("state")]
    )
    return list(
        dict.fromkeys(
            [
                "trial",
                *parameters,
                "state",
                "seconds",
                *sorted(used, key=lambda name: name == "error"),
            ]
        )
    )


def order(flat: list[dict[str, Any]], sort: str) -> list[int]:
    """Return the rows' positions, sorted by the column `sort`. A leading `-` reverses the order.

    Numbers sort by size, before text. Trials without a value come last in either direction.
    """
    column = sort.removeprefix("-")
    if flat and column not in columns(flat):
        hint = did_you_mean(column, columns(flat)) or f" There are: {', '.join(columns(flat))}."
        raise DdpwError(f"--sort: there is no column {column!r}.{hint}")
    values = {position: row.get(column) for position, row in enumerate(flat)}
    present = {
        position: str(value) for position, value in values.items() if value not in (None, "nan")
    }

    def key(position: int) -> tuple[bool, float, str]:
        text = present[position]
        is_number = _PLAIN_NUMBER.fullmatch(text) or text in ("inf", "-inf")
        return (False, float(text), "") if is_number else (True, 0, text)

    return sorted(present, key=key, reverse=sort != column) + [
        p for p in values if p not in present
    ]


def cell(value: Any) -> str:
    return (
        "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value)
    )


def _inert(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not _PLAIN_NUMBER.fullmatch(text) else text


def write_csv(file: TextIO, lines: Iterable[Iterable[str]]) -> None:
    csv.writer(file).writerows(map(_inert, line) for line in lines)
