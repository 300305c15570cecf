"""Changing a framework's objects for a while, after checking that they are as we expect."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...spec.errors import DdpwError


def require(owner: object, paths: Iterable[str], library: str, tested: str) -> None:
    """Raise an error unless `owner` has the attributes at all these dotted paths.

    A path such as `save(model, trial)` names a method that must take that many arguments.
    """
    for path in paths:
        names, is_method, parameters = path.removesuffix(")").partition("(")
        try:
            found: Any = functools.reduce(getattr, names.split("."), owner)
            if is_method:
                inspect.signature(found).bind(*parameters.split())
        except (AttributeError, TypeError):
            raise DdpwError(
                f"auto_resume cannot work with {library}, whose Trainer has no {path}. Install "
                f"version {tested}, or leave out auto_resume and the AutoResume callback."
            ) from None


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Give one object other attributes during a `with` block, past any `__setattr__`."""
    own = vars(owner)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            own.pop(name, None)
        own.update(before)


def wrap(kind: type, name: str, around: Callable[..., Any]) -> Callable[..., Any]:
    """Make a class's method call `around(method, self, ...)`, and return the old method."""
    method: Callable[..., Any] = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(method, *args, **kwargs)

    setattr(kind, name, wrapped)
    return method
