"""Checks for the fields of Platform that say what a target must have."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .checks import line, refuse, several
from .errors import PlatformError

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def constraint(field: str, value: Any) -> str:
    """Return a PEP 440 constraint, given one or a bare version. Empty means any version."""
    wanted = "a version such as '3.11', or a constraint such as '>=2.3,<3'"
    if isinstance(value, float):
        raise refuse(field, wanted, value, " Put it in quotes: as a number, 3.10 is 3.1.")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise refuse(field, wanted, value)
    text = str(value).strip()
    if text in ("", "*"):
        return ""
    if text[0].isdecimal():
        text = f"=={text}.*" if re.fullmatch(r"[0-9]+(\.[0-9]+)*", text) else f"=={text}"
    if text[0] not in "<>=!~" or not _is_constraint(text):
        raise refuse(field, wanted, value)
    return text


def _is_constraint(text: str) -> bool:
    try:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet
    except ImportError:  # A node may lack packaging, but the caller has checked the text.
        return True
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True


def frameworks(field: str, value: Any) -> dict[str, str]:
    """Return each library's version constraint, given a dict or texts such as `torch>=2.3`."""
    wanted = "a list such as ['torch>=2.3', 'jax'], or a dict of names and versions"
    pairs: list[tuple[Any, Any]] = []
    if isinstance(value, Mapping):
        pairs += value.items()
    else:
        for item in several(field, value, wanted):
            if not isinstance(item, str):
                raise refuse(field, wanted, value)
            # A comma before an operator continues a constraint.
            for part in re.split(r",\s*(?=[A-Za-z_])", item.strip()):
                name = _NAME.match(part)
                pairs.append((name and name[0], part[name.end() :] if name else ""))
    checked: dict[str, str] = {}
    for key, version in pairs:
        if not isinstance(key, str) or not _NAME.fullmatch(key):
            raise refuse(field, wanted, value)
        text = constraint(f"{field}[{key!r}]", "" if version is None else version)
        checked[key] = ",".join(filter(None, [checked.get(key), text]))
    return checked


def labels(field: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise refuse(field, "a dict of names and values, such as {'room': 'lab'}", value)
    return {
        line(f"Each name in {field}", name): line(
            f"{field}[{name!r}]", str(item).lower() if isinstance(item, int) else item
        )
        for name, item in value.items()
    }


def targets(field: str, value: Any) -> list[str]:
    """Return a list of targets' names, in the given order and without repeats."""
    if isinstance(value, set | frozenset):
        raise PlatformError(f"{field} are tried in order, and a set has none. Give a list.")
    names = value.split(",") if isinstance(value, str) else several(field, value, "a list of names")
    return list(dict.fromkeys(line(f"Each name in {field}", name).strip() for name in names))
