"""Deciding, for each column of a trial file, whether a comma in a cell is a decimal mark.

A cell such as `64,64` may be a number or a list, and cannot itself say which. The evidence has to
come from an annotation, from the other cells or from the file's separator.
"""

import re
from typing import Any, Literal

from ..spec.messages import warn
from .cells import AS_TEXT, GROUPED, NUMBER, UNTYPED, WITH_COMMA, Style, number_kind

Column = list[tuple[str, str]]
"""A column's cells, each as its place in the file and its text."""
Evidence = Literal["proof", "hint", "none", "list"]
"""How strongly a column shows that its commas are decimal marks. `list` speaks against it."""

# No list of whole numbers has an exponent, an empty item or an item with a leading zero.
_NO_LIST = re.compile(r"[-+]?,.*|.*,0\d.*|.*[eE].*")
_BELOW_ONE = re.compile(r"[-+]?0,.*")
_LONGER_LIST = re.compile(r"-?\d+(,-?\d+){2,}")


def _is_pair_of_sizes(text: str) -> bool:
    """Whether a cell looks like two layer sizes, such as `128,64` or `100,100`."""
    if not (pair := re.fullmatch(r"([1-9]\d+),([1-9]\d*)", text)):
        return False
    return pair[1] == pair[2] or all(int(size[-3:]) % 8 == 0 for size in pair.groups())


def _has_point(text: str) -> bool:
    return bool("." in text and NUMBER.fullmatch(text) and not GROUPED.fullmatch(text))


def _evidence(texts: list[str], annotation: Any) -> Evidence:
    """Return what a column's own cells and its annotation say about its commas."""
    commas = list(filter(WITH_COMMA.fullmatch, texts))
    ungrouped = [text for text in commas if not GROUPED.fullmatch(text)]
    if number_kind(annotation) == "always":
        return "proof" if ungrouped else "none"
    if any(map(_NO_LIST.fullmatch, ungrouped)):
        return "proof"
    if any(map(_LONGER_LIST.fullmatch, texts)) or (commas and all(map(_is_pair_of_sizes, commas))):
        return "list"
    return "hint" if any(map(_BELOW_ONE.fullmatch, commas)) else "none"


def styles(columns: dict[str, Column], kinds: dict[str, Any], separator: str) -> dict[str, Style]:
    """Return the style of each column, and warn where a comma is read with little evidence."""
    found = dict.fromkeys(columns, Style())
    annotations = {name: kinds.get(name, UNTYPED) for name in columns}
    texts = {
        name: [text.replace("\u2212", "-") for _, text in column]
        for name, column in columns.items()
        if number_kind(annotations[name]) != "never"
    }
    cells = [text for own in texts.values() for text in own]
    if separator == "," or all(map(GROUPED.fullmatch, filter(WITH_COMMA.fullmatch, cells))):
        return found
    evidence = {name: _evidence(own, annotations[name]) for name, own in texts.items()}
    has_points, kinds_seen = any(map(_has_point, cells)), set(evidence.values())
    is_shown = not has_points and bool(kinds_seen & {"proof", "hint"})
    # A spreadsheet separates with semicolons where the comma is its decimal mark.
    is_custom = not has_points and separator == ";"
    for name, own in evidence.items():
        if number_kind(annotations[name]) == "always":
            is_decimal = own == "proof" or is_shown
        else:
            is_decimal = own == "proof" or (own != "list" and (is_shown or is_custom))
            is_sure = own == "proof" or (own == "hint" and (is_custom or "proof" in kinds_seen))
            if is_decimal and not is_sure:
                _warn_of_guess(name, columns[name], annotations[name])
        found[name] = Style(decimal_commas=is_decimal, commas_in_file=True)
    return found


def _warn_of_guess(name: str, column: Column, annotation: Any) -> None:
    advice = (
        "If it is a list, save the file with commas between its columns."
        if annotation is AS_TEXT
        else "Annotate the parameter as float to confirm that, or as str if it is a list."
    )
    for where, text in column:
        if WITH_COMMA.fullmatch(text):
            warn(f"{where}, {name}: {text!r} is read as {text.replace(',', '.')}. {advice}")
            return
