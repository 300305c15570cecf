"""An object that passes for the function that it wraps, with `inspect`, `pickle` and the rest."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

_OF_FUNCTIONS = {
    "__builtins__",
    "__closure__",
    "__code__",
    "__defaults__",
    "__func__",
    "__globals__",
    "__kwdefaults__",
    "__self__",
}


def _is_asked_by_copier() -> bool:
    """Whether the special method that calls this was called by a pickler that copies code.

    Python does not tell an object which pickler is at work, and those need other answers.
    """
    asker = sys._getframe(1).f_back
    if asker and asker.f_globals.get("__name__") == "pickle":  # dill works through this module.
        asker = asker.f_back
    parts = str(asker and asker.f_globals.get("__name__")).split(".")
    return "cloudpickle" in parts or "dill" in parts


class FunctionProxy:
    """A stand-in for a function, with its name, attributes and code.

    A real function would not do, because `instance.method.run()` has to know the instance.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if type(function) is FunctionType:
            vars(self).update(item for item in vars(function).items() if self._is_free(item[0]))
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]

    def _is_free(self, name: str) -> bool:
        return not hasattr(type(self), name)

    def _settings(self) -> tuple[Any, ...]:
        """Return the arguments that the constructor takes after the function."""
        return ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `inspect.isfunction` asks this. cloudpickle does too, and would copy the bare function.
        kind = type(vars(self).get("__wrapped__"))
        is_function = kind in (FunctionType, MethodType)
        return kind if is_function and not _is_asked_by_copier() else type(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in _OF_FUNCTIONS:
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.__wrapped__!r}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind a decorated method, class method or static method as Python would."""
        function: Any = self.__wrapped__
        if hasattr(type(function), "__get__") and type(function) is not MethodType:
            bound = type(function).__get__(function, instance, owner)
        else:
            bound = function if instance is None else functools.partial(function, instance)
        return self if bound is function else type(self)(bound, *self._settings())

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name where a plain function would be, and otherwise by value."""
        from ..store import pickles

        function, copies = self.__wrapped__, _is_asked_by_copier()
        if not copies and pickles.depth_of(self) == 0:
            return str(self.__qualname__)
        in_script = self.__module__ in pickles.MAIN_NAMES
        by_name = pickles.depth_of(function) and not (copies and in_script)
        own = (*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "platform", "client")
        state = {name: value for name, value in vars(self).items() if name not in own}
        settings = self._settings()[: 1 if copies else None]  # A job uses its own Client.
        sent = pickles.Undecorated(function) if by_name else function
        return type(self), (sent, *settings), state or None
