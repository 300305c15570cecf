"""A sweep's trials before submission: counted, labelled and pickled."""

from __future__ import annotations

import inspect
import io
import itertools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from ...node.payload import Payload
from ...spec.errors import DdpwError
from .pickler import TaskPickler

MAX_TRIALS = 1_000_000

T = TypeVar("T")
Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class SweepSpec:
    """The trials of a sweep, and the options for running them."""

    calls: list[Call]
    """Each trial's arguments. Those of the JobSpec are common to all."""
    parallelism: int | None = None
    pack: bool = True
    labels: list[dict[str, Any]] | None = None
    """What the table of trials shows for each trial, in place of its arguments."""


def bounded(items: Iterable[T]) -> list[T]:
    """Return the items as a list. Refuse more than MAX_TRIALS, and so also an endless iterator."""
    if not isinstance(items, Iterable):
        raise DdpwError(f"A sweep takes a list or another iterable of arguments, not {items!r}.")
    try:
        known = len(items) if isinstance(items, Sized) else 0
    except OverflowError:
        known = MAX_TRIALS + 1
    if (
        known > MAX_TRIALS
        or len(found := list(itertools.islice(items, MAX_TRIALS + 1))) > MAX_TRIALS
    ):
        raise DdpwError(
            f"A sweep has at most {MAX_TRIALS:,} trials, and this one has more. Split it."
        )
    return found


def _positional_names(function: Callable[..., Any] | None) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values() if function else ()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _label(value: Any) -> Any:
    """Return a value as it is shown in the table of trials."""
    if (
        value is None
        or type(value) in (bool, int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return str(value)[:1000]
    is_scalar = hasattr(type(value), "item") and getattr(value, "shape", None) == ()
    return _label(value.item()) if is_scalar else reprlib.repr(value)


def packed(
    sweep: SweepSpec, function: Callable[..., Any] | None, pickler: TaskPickler
) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield each trial's parameters for the table of trials, and its pickled arguments."""
    names = _positional_names(function)
    for index, (args, kwargs) in enumerate(sweep.calls):
        buffer = io.BytesIO()
        try:
            pickler.pickler(buffer).dump((args, kwargs))
        except Exception as error:
            raise pickler.blame(
                Payload(print, args, kwargs), error, f" of trial {index}"
            ) from error
        labels = {
            names[i] if i < len(names) else f"arg{i + 1}": value for i, value in enumerate(args)
        }
        shown = sweep.labels[index] if sweep.labels else labels | kwargs
        yield {name: _label(value) for name, value in shown.items()}, buffer.getvalue()
