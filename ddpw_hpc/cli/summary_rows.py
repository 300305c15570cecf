"""Telling a spreadsheet's row of totals or averages from a trial."""

import re
from decimal import Decimal

from ..spec.errors import DdpwError
from ..spec.messages import warn
from .cells import NUMBER

Row = tuple[str, dict[str, str]]
"""A row's place in its file, and its cells that are not empty, by parameter."""

_TOTAL = re.compile(
    r"((grand|overall) |.* (?=(?-i:Total)$))?"  # A spreadsheet labels a group's row `NAME Total`.
    r"((sub-?)?total(s|e|es|en)?|totaal|(gesamt|zwischen)?summe|(ins)?gesamt(ergebnis)?"
    r"|итого|всего|合计|总计|合計)( ?\(.*\))? ?:?",
    re.IGNORECASE,
)
# In lower case these are common values of a parameter, such as `pooling`.
_STATISTIC = re.compile(
    r"(Sum|SUM|Suma|Somme|Σ|Average|AVERAGE|Avg\.?|AVG|Mean|MEAN|Mittelwert|Moyenne) ?:?"
    r"|(sum|average|avg|mean) ?:"
)


def _number(text: str) -> Decimal | None:
    text = text.replace("\u2212", "-").replace(",", ".")
    return Decimal(text) if NUMBER.fullmatch(text) else None


class _Sums:
    """The sums of some rows' numbers, by column."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Decimal, int, bool]] = {}
        """Each column's sum, how many numbers it has, and whether they differ."""

    def add(self, cells: dict[str, str]) -> None:
        for name, text in cells.items():
            if (number := _number(text)) is not None:
                total, count, differ = self._sums.get(name, (Decimal(), 0, False))
                self._sums[name] = total + number, count + 1, differ or number * count != total

    def found_in(self, cells: dict[str, str], *, least: int) -> str | None:
        """Say which column's sum or mean the cells hold, of `least` numbers or more."""
        for name, text in cells.items():
            total, count, differ = self._sums.get(name, (Decimal(), 0, False))
            if (number := _number(text)) is None or count < least or not total:
                continue
            last_digit = Decimal(10) ** int(number.as_tuple().exponent)
            rounding = min(last_digit / 2, abs(number) / 20)
            if abs(total - number) <= rounding:
                return f"the sum of {name}"
            if differ and abs(total / count - number) <= rounding:
                return f"the mean of {name}"
        return None


def _label(cells: dict[str, str]) -> str | None:
    return next((t for t in cells.values() if _TOTAL.fullmatch(t) or _STATISTIC.fullmatch(t)), None)


def check(rows: list[Row]) -> None:
    """Refuse a row that is labelled as a total or an average of other rows, and holds one.

    A last row that has only the label, or only the sum, may be a trial, so it gets a warning.
    """
    everything, above, group = _Sums(), _Sums(), _Sums()
    labels = [_label(cells) for _, cells in rows]
    is_unnamed = len(rows) > 2 and all(cells.keys() > rows[-1][1].keys() for _, cells in rows[:-1])
    if not any(labels) and not is_unnamed:
        return
    for (_, cells), label in zip(rows, labels, strict=True):
        if not label:
            everything.add(cells)
    for position, ((where, cells), label) in enumerate(zip(rows, labels, strict=True)):
        is_last = position == len(rows) - 1
        if not label:
            held = above.found_in(cells, least=2) if is_last and is_unnamed else None
            if held:
                warn(f"{where} holds {held}, and runs as a trial. Delete it if it is none.")
            above.add(cells)
            group.add(cells)
            continue
        is_total = bool(_TOTAL.fullmatch(label))
        # A value such as `total` may just share its numbers with the row above it.
        least = 1 if is_total and not label.islower() else 2
        for sums in (above, group, everything):
            if held := sums.found_in(cells, least=least):
                raise DdpwError(
                    f"{where} is labelled {label!r} and holds {held}, so it looks like a summary "
                    "and not like a trial. Delete the row. If it is a trial, give the trials as "
                    "JSON Lines."
                )
        if is_last and is_total and labels.count(label) == 1:
            warn(f"{where} is labelled {label!r}, and runs as a trial. Delete it if it is none.")
        group = _Sums()
