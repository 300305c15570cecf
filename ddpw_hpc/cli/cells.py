"""Turning the text of a grid or of a trial file's cell into a value."""

import enum
import inspect
import json
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal

_TRUTH = {"true": True, "false": False}
_MORE_TRUTH = {
    "yes": True,
    "no": False,
    "y": True,
    "n": False,
    "on": True,
    "off": False,
    "1": True,
    "0": False,
}
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d{1,3})?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)
_DRESSED = re.compile(r"[-+(']?\s*[$€£]?\s*-?\d[\d.,]*\s*[%$€£)-]?")
UNTYPED = inspect.Parameter.empty
"""The annotation of a parameter that has none. Its value's type is inferred from the text."""
AS_TEXT = object()
"""The annotation of a command's placeholder. The text is kept, but a decimal comma becomes `.`."""


@dataclass(frozen=True)
class Style:
    """How a column writes its numbers. `decimal_marks.py` works that out from the whole file."""

    decimal_commas: bool = False
    """Whether a comma in this column's numbers is a decimal mark."""
    commas_in_file: bool = False
    """Whether the file may have decimal commas, so that a point may be a thousands mark."""


def _ambiguous(text: str, advice: str) -> ValueError:
    return ValueError(
        f"{text!r} is ambiguous: a decimal mark, a thousands mark or a list? Write numbers as in "
        f"1234.5, or {advice}"
    )


def _number_text(text: str, style: Style, *, must_be_number: bool) -> str | None:
    """Return a number's text as Python spells it, or None if the text is no number.

    Raise ValueError if it could be read in two ways, or looks like a formatted number.
    """
    text = text.replace("\u2212", "-")
    comma, grouped = WITH_COMMA.fullmatch(text), GROUPED.fullmatch(text)
    if NUMBER.fullmatch(text) and not (grouped and style.commas_in_file):
        return text
    if comma and (style.decimal_commas or (not grouped and must_be_number)):
        return text.replace(",", ".")
    if comma or grouped:
        kinds = "str" if grouped else "float or str"
        raise _ambiguous(text, f"annotate the parameter as {kinds}")
    if _DRESSED.fullmatch(text) and text.count(".") < 2 and "," not in text:
        raise ValueError(
            f"{text!r} looks like a formatted number. Write it as in -0.25, or annotate the "
            "parameter as str"
        )
    return None


def _as_text(text: str, style: Style) -> str:
    comma = WITH_COMMA.fullmatch(text)
    if not style.commas_in_file or not (comma or GROUPED.fullmatch(text)):
        return text
    if not (comma and style.decimal_commas):
        raise _ambiguous(text, "save the file with commas between its columns to keep the text")
    return text.replace(",", ".")


def _infer(text: str, style: Style) -> Any:
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if text in ("None", "null"):
        return None
    number = (
        None if re.fullmatch(r"0\d+", text) else _number_text(text, style, must_be_number=False)
    )
    if number is None:
        return text
    return int(number) if number.lstrip("+-").isdecimal() else float(number)


def _as_number(text: str, kind: type, style: Style) -> Any:
    if kind is float and text.lower().lstrip("+-") in ("inf", "nan"):
        return float(text)
    number = _number_text(text, style, must_be_number=True)
    if number is None or (kind is int and Decimal(number) != Decimal(number).to_integral_value()):
        raise ValueError(f"{text!r} is not {'a whole number' if kind is int else 'a number'}")
    return int(Decimal(number)) if kind is int else float(number)


def _choose(text: str, choices: dict[str, Any]) -> Any:
    for spelling in (text, text.lower()):
        if spelling in choices:
            return choices[spelling]
    raise ValueError(f"{text!r} is not one of {', '.join(choices)}")


def convert(text: str, annotation: Any, style: Style) -> Any:
    """Convert text to the annotated type, or raise a ValueError that says what is wrong with it."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is AS_TEXT:
        return _as_text(text, style)
    if origin in (typing.Union, types.UnionType):
        return _first_that_fits(text, members, style)
    if origin is typing.Literal:
        return _choose(text, {str(member): member for member in members})
    if annotation is str:
        return text
    if annotation is bool:
        return _choose(text, _TRUTH | _MORE_TRUTH)
    if annotation in (int, float):
        return _as_number(text, annotation, style)
    if (container := origin or annotation) in (list, tuple, dict):
        return _as_container(text, container)
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return _choose(text, {str(m.value): m for m in annotation} | dict(annotation.__members__))
    if isinstance(annotation, type) and issubclass(annotation, PurePath):
        return annotation(text)
    return _infer(text, style)


def number_kind(annotation: Any) -> Literal["always", "maybe", "never"]:
    """Return whether `convert` reads a cell with this annotation as a number."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        kinds = {number_kind(m) for m in typing.get_args(annotation) if m is not type(None)}
        return kinds.pop() if len(kinds) == 1 else "maybe"
    if annotation in (int, float):
        return "always"
    is_named = isinstance(annotation, type) and issubclass(annotation, (enum.Enum, PurePath))
    is_other = (origin or annotation) in (typing.Literal, str, bool, list, tuple, dict)
    return "never" if is_named or is_other else "maybe"


def _as_container(text: str, container: type) -> Any:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict if container is dict else list):
        raise ValueError(f"{text!r} is not a {container.__name__} in JSON")
    return container(value)


def _first_that_fits(text: str, members: tuple[Any, ...], style: Style) -> Any:
    if type(None) in members and text.lower() in ("", "none", "null"):
        return None
    errors = []
    for member in sorted((m for m in members if m is not type(None)), key=lambda m: m is str):
        try:
            return convert(text, member, style)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Return each parameter's annotation, or UNTYPED for one that cannot be evaluated."""
    found, scope = {}, getattr(inspect.unwrap(function), "__globals__", {})
    for name, parameter in inspect.signature(function).parameters.items():
        holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
        try:
            found[name] = typing.get_type_hints(holder, scope)[name]
        except (NameError, TypeError, AttributeError, SyntaxError):
            found[name] = UNTYPED
    return found
