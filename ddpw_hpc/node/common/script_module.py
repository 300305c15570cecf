"""Making a rank's `__main__` look like the caller's, for process pools, joblib and Hydra."""

from __future__ import annotations

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from ...store import pickles
from . import project_imports

_FOR_CHILDREN = "ddpw_hpc.node.rank.spawned_main"


def _attribute(thing: Any, name: str) -> Any:
    """Return an attribute without running any `__getattr__`, or None."""
    with suppress(Exception):
        return (type if issubclass(type(thing), type) else object).__getattribute__(thing, name)
    return None


def _defined_in(module: str) -> Iterator[Any]:
    """Yield a module's functions and classes, wherever they are kept, and their decorators."""
    for thing in filter(callable, gc.get_objects()):
        is_plain = issubclass(type(thing), FunctionType | type)
        is_definition = is_plain or _attribute(thing, "__wrapped__") is not None
        if is_definition and _attribute(thing, "__module__") == module:
            yield thing


def import_again(path: str, module_name: str | None) -> None:
    """Import the caller's script without running its guard, and then rename it to `__main__`.

    That name is what makes joblib, Ray and Dask copy the script's code to their workers, and what a
    pickled model has to carry for the script to load it later.
    """
    logging.root.manager.loggerDict[pickles.REIMPORTED_MAIN] = logging.getLogger("__main__")
    module = project_imports.import_script(path, pickles.REIMPORTED_MAIN, module_name)
    module.__name__ = "__main__"
    for thing in _defined_in(pickles.REIMPORTED_MAIN):
        with suppress(Exception):  # A bound method or a frozen class keeps the other name.
            thing.__module__ = "__main__"


def copies() -> dict[str, Any]:
    """Return the script's top-level functions and classes that this process holds, by name."""
    found = list(_defined_in("__main__"))
    inner = {id(_attribute(thing, "__wrapped__")) for thing in found}
    named = (
        (_attribute(thing, "__qualname__"), thing) for thing in found if id(thing) not in inner
    )
    return {name: thing for name, thing in named if str(name).isidentifier()}


def adopt_copies(*, has_script: bool) -> None:
    """Put what came by value into `__main__`, because `pickle` looks for it there."""
    if not (found := copies()):
        return
    if not has_script:
        sys.modules["__main__"] = sys.modules[pickles.REIMPORTED_MAIN] = ModuleType("__main__")
        sys.modules["__main__"].__spec__ = ModuleSpec(_FOR_CHILDREN, None)
    names = vars(sys.modules["__main__"])
    new = {name: thing for name, thing in found.items() if name not in names}
    names.update(new)
    pickles.copied_names.update(new)
