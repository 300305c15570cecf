"""Finding the globals that a task uses, which importing its module again may not bring back."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...node.common.project_imports import is_installed

_MAX_CONTAINER = 1000


def project_module(name: object) -> ModuleType | None:
    """Return the loaded module of that name if it is the user's own, and otherwise None."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    file = getattr(module, "__dict__", {}).get("__file__")
    ours = str(name).partition(".")[0] in ("ddpw_hpc", "cloudpickle")
    return module if file and not ours and not is_installed(file) else None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def instructions(function: FunctionType, *names: str) -> Iterator[str]:
    """Yield the arguments of the named bytecode instructions in a function and its nested code."""
    for code in nested_code(function.__code__):
        yield from (step.argval for step in dis.get_instructions(code) if step.opname in names)


def used_by(roots: Iterable[object]) -> dict[tuple[str, str], Any]:
    """Return the globals that `roots` use, by module and name, following calls in the project.

    A class's attribute has a dotted name, such as `Model.size`.
    """
    used: dict[tuple[str, str], Any] = {}
    pending, seen = list(roots), {}
    while pending:
        item = pending.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            found = dict(_globals_of(item))
            used |= found
            pending += [*found.values(), *_parts_of(item)]
    return used


def _globals_of(item: object) -> Iterator[tuple[tuple[str, str], Any]]:
    if isinstance(item, type) and project_module(item.__module__):
        for name, value in vars(item).items():
            if not name.startswith("_") and "<locals>" not in item.__qualname__:
                yield (item.__module__, f"{item.__qualname__}.{name}"), value
    if type(item) is FunctionType and (module := project_module(item.__globals__.get("__name__"))):
        attributes = set(instructions(item, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"))
        names = set(instructions(item, "LOAD_GLOBAL", "LOAD_NAME"))
        imported = map(project_module, instructions(item, "IMPORT_NAME"))
        scopes, visited = [(module, names), *((m, attributes) for m in imported if m)], set()
        for scope, wanted in scopes:
            for name in sorted(wanted & vars(scope).keys()):
                value = vars(scope)[name]
                if not name.startswith("__"):
                    yield (scope.__name__, name), value
                inner = project_module(value.__name__) if isinstance(value, ModuleType) else None
                if inner and inner not in visited:  # Follow a use such as `config.LR`.
                    visited.add(inner)
                    scopes.append((inner, attributes))


def _parts_of(item: Any) -> list[object]:
    """Return the objects that may run when `item` is called, such as its methods or its closure."""
    kind = type(item)
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if project_module(item.__module__) else []
    if kind in (list, tuple, dict):
        return [*(item.values() if kind is dict else item)] if len(item) <= _MAX_CONTAINER else []
    if kind in (MethodType, staticmethod, classmethod):
        return [item.__func__]
    if kind is property:
        return [item.fget, item.fset]
    if kind in (functools.partial, functools.cached_property):
        return [item.func]
    parts = [kind, getattr(item, "__dict__", {}).get("__wrapped__")]
    for cell in (item.__closure__ or ()) if kind is FunctionType else ():
        if "empty" not in repr(cell):
            parts.append(cell.cell_contents)
    return parts
