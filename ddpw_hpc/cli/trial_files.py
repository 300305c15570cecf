"""Reading a sweep's trials from grids, and from CSV or JSON Lines files as people save them."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..control.bundle.sweep_spec import bounded
from ..spec.errors import DdpwError, did_you_mean
from ..spec.messages import warn
from ..store.text import decode, is_utf16
from . import cells, decimal_marks, grid_values, summary_rows
from .cells import Style

Rows = list[tuple[int, list[str]]]
"""A file's rows, each as its line number and its cells."""
_HEADER_WITHIN = 50
_FORMULA_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|ERROR!)|Err:5\d\d")


@dataclass(frozen=True)
class Parameters:
    """The parameters of a function, or the placeholders of a command, that trials can fill."""

    kinds: dict[str, Any]
    """The annotation of each parameter, by name."""
    required: frozenset[str]
    takes_any: bool = False

    def match(self, heading: str) -> str | None:
        """Return the parameter that a heading names, or None. `Batch Size` names `batch_size`."""
        if heading in self.kinds:
            return heading
        loose = re.sub(r"[\s-]+", "_", heading).lower()
        found = [name for name in self.kinds if name.lower() == loose]
        if len(found) == 1:
            return found[0]
        return heading if self.takes_any and heading.isidentifier() else None

    def named(self, heading: str, where: str) -> str:
        """Return the parameter that a heading names, or raise an error that begins with `where`."""
        if name := self.match(heading):
            return name
        hint = did_you_mean(heading, self.kinds) or f" It has: {', '.join(self.kinds) or 'none'}."
        noun = (
            "placeholder" if cells.AS_TEXT in self.kinds.values() or not self.kinds else "parameter"
        )
        raise DdpwError(f"{where}: the task has no {noun} {heading!r}.{hint}")

    def value(self, name: str, text: str, style: Style, where: str) -> Any:
        """Convert a cell's text to the type of the parameter `name`."""
        try:
            return cells.convert(text, self.kinds.get(name, cells.UNTYPED), style)
        except ValueError as error:
            raise DdpwError(f"{where}, {name}: {error}.") from None


def combine(grids: list[str], file: Path | None, parameters: Parameters) -> list[dict[str, Any]]:
    """Return the trials' arguments: each row of the file combined with each point of the grids.

    The last grid varies fastest.
    """
    axes: dict[str, list[Any]] = {}
    for grid in grids:
        heading, equals, listed = grid.partition("=")
        texts = grid_values.split(listed)
        if not equals or "" in texts:
            raise DdpwError(f"--grid takes NAME=VALUE,VALUE,..., not {grid!r}.")
        name = parameters.named(heading.strip(), "--grid")
        if name in axes:
            raise DdpwError(f"--grid gives {name} twice. List all its values in one.")
        axes[name] = [parameters.value(name, text, Style(), "--grid") for text in texts]
    rows = list(_read(file, parameters)) if file else [("--grid", {})]
    if not rows:
        warn(f"{file} holds no trials.")
    _warn_of_stray_text(rows, parameters)
    in_file = {name for _, row in rows for name in row}
    placeholders = {name for name, kind in parameters.kinds.items() if kind is cells.AS_TEXT}
    required = parameters.required | (placeholders & in_file)
    for name in sorted(placeholders - required - axes.keys()):
        warn(f"{{{name}}} stays as it is, because no trial gives {name} a value.")
    for where, row in rows:
        if both := row.keys() & axes.keys():
            raise DdpwError(f"{where}: {min(both)} is given by --grid as well.")
        if missing := required - row.keys() - axes.keys():
            raise DdpwError(f"{where}: there is no value for {min(missing)}.")
    bounded(range(len(rows) * math.prod(map(len, axes.values()))))
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [row | point for _, row in rows for point in points]


def _warn_of_stray_text(rows: list[tuple[str, dict[str, Any]]], parameters: Parameters) -> None:
    """Warn if a parameter without an annotation gets numbers in some rows and text in others.

    `n/a` among numbers is probably a mistake and `auto` is not, but only an annotation can tell.
    """
    numeric = {
        name for _, row in rows for name, value in row.items() if type(value) in (int, float)
    }
    for name in sorted(
        n for n in numeric if parameters.kinds.get(n, cells.UNTYPED) is cells.UNTYPED
    ):
        texts = ((where, row[name]) for where, row in rows if isinstance(row.get(name), str))
        for where, text in itertools.islice(texts, 1):
            warn(f"{where}, {name}: {text!r} is passed as text, though other rows have numbers.")


def _text_of(file: Path) -> str:
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise DdpwError(f"Cannot read {file}: {error.strerror}.") from None
    if not is_utf16(raw) and (b"\0" in raw or raw.startswith(b"PK\3\4")):
        raise DdpwError(f"{file} is not a text file. Save it as CSV, in UTF-8.")
    return decode(raw)


def _read(file: Path, parameters: Parameters) -> Iterator[tuple[str, dict[str, Any]]]:
    text = _text_of(file)
    is_json = file.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(
        r"\s*(\[\s*)?\{", text
    )
    return (_json_rows if is_json else _csv_rows)(text, str(file), parameters)


def _json_objects(text: str, file: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON object in the text with a line number.

    An object may take one line or several, and all of them may be in one list.
    """
    decoder, position, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"[^\s,]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise DdpwError(
                f"{file}, line {error.lineno}: this is not JSON ({error.msg})."
            ) from None
        yield from ((line, item) for item in (value if isinstance(value, list) else [value]))
        line += text.count("\n", start.start(), position)


def _json_rows(
    text: str, file: str, parameters: Parameters
) -> Iterator[tuple[str, dict[str, Any]]]:
    for line, item in _json_objects(text, file):
        where, row = f"{file}, line {line}", {}
        if not isinstance(item, dict):
            raise DdpwError(f'{where}: each trial must be an object, such as {{"lr": 0.1}}.')
        for heading, value in item.items():
            name = parameters.named(heading, where)
            kind = parameters.kinds.get(name, cells.UNTYPED)
            as_is = kind in (cells.UNTYPED, Any) or (
                kind is not cells.AS_TEXT and not isinstance(value, str | int | float)
            )
            spelt = value if isinstance(value, str) else json.dumps(value)
            row[name] = value if as_is else parameters.value(name, spelt, Style(), where)
        yield where, row


def _split(text: str, separator: str, file: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [
            (reader.line_num, [cell.strip().strip("\ufeff\u200b") for cell in row])
            for row in reader
        ]
    except csv.Error as error:
        raise DdpwError(f"{file}, line {reader.line_num}: {error}.") from None
    return [(line, row) for line, row in rows if any(row)]


def _find_header(text: str, file: str, parameters: Parameters) -> tuple[str, Rows]:
    """Return the file's separator, and its rows from the header on.

    The header is the row that names the most parameters.
    """
    best: tuple[int, str, Rows] = (0, ",", [])
    for separator in ",;\t|":
        rows = _split(text, separator, file)
        for position, (_, row) in enumerate(rows[:_HEADER_WITHIN]):
            score = sum(parameters.match(cell) is not None for cell in row if cell)
            if score > best[0]:
                best = score, separator, rows[position:]
    if not best[0] and text.strip():
        names = ", ".join(parameters.kinds) or "none"
        raise DdpwError(f"{file} has no header row that names what the task takes: {names}.")
    return best[1], best[2]


def _columns(header: Iterable[str], where: str, parameters: Parameters) -> list[str]:
    names = [parameters.named(heading, where) if heading else "" for heading in header]
    if twice := {name for name in names if name and names.count(name) > 1}:
        raise DdpwError(f"{where}: there are two columns for {min(twice)}.")
    return names


def _by_name(row: list[str], names: list[str], separator: str, where: str) -> dict[str, str]:
    """Return the cells of a row that are not empty, by the names of their columns."""
    width = max(position for position, name in enumerate(names) if name) + 1
    named = {name: cell for name, cell in itertools.zip_longest(names, row, fillvalue="") if cell}
    if len(row) < width or "" in named:
        comma = " Is a comma in it a decimal mark? Write numbers as in 0.1." * (
            len(row) > width and separator == ","
        )
        raise DdpwError(
            f"{where} has cells that do not line up with the header's {width} columns.{comma}"
        )
    return named


def _check_leftovers(table: list[summary_rows.Row], parameters: Parameters) -> None:
    """Refuse a spreadsheet's failed formula, and warn of a row that seems to be commented out."""
    for where, row in table:
        for name, text in row.items():
            if _FORMULA_ERROR.fullmatch(text) and parameters.kinds.get(name) is not str:
                raise DdpwError(f"{where}, {name}: {text} is a formula's error. Correct that cell.")
    marked = [where for where, row in table if next(iter(row.values())).startswith("#")]
    if 0 < len(marked) < len(table):
        warn(f"{marked[0]} starts with #, but runs as a trial: CSV has no comments.")


def _csv_rows(text: str, file: str, parameters: Parameters) -> Iterator[tuple[str, dict[str, Any]]]:
    separator, rows = _find_header(text, file, parameters)
    if not rows:
        return
    (line, header), *body = rows
    names = _columns(header, f"{file}, line {line}", parameters)
    # The header repeats where two files were joined.
    placed = ((f"{file}, line {line}", row) for line, row in body if row != header)
    table = [(where, _by_name(row, names, separator, where)) for where, row in placed]
    summary_rows.check(table)
    _check_leftovers(table, parameters)
    columns = {name: [(where, row[name]) for where, row in table if name in row] for name in names}
    styles = decimal_marks.styles(columns, parameters.kinds, separator)
    for where, row in table:
        yield where, {n: parameters.value(n, cell, styles[n], where) for n, cell in row.items()}
