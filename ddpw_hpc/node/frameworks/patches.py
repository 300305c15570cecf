"""Changing a framework's objects for a while, after checking that they are as we expect."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...spec.errors import DdpwError

_MISSING = object()


def require(owner: object, paths: Iterable[str], library: str, tested: str) -> None:
    """Raise an error unless `owner` has the attributes at all these dotted paths."""
    for path in paths:
        found = owner
        for name in path.split("."):
            found = getattr(found, name, _MISSING)
        if found is _MISSING:
            raise DdpwError(
                f"auto_resume cannot work with {library}, whose Trainer has no {path}. Install "
                f"version {tested}, or leave out auto_resume and the AutoResume callback."
            )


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
