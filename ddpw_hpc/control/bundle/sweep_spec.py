"""A sweep's trials before submission: counted, labelled and pickled."""

from __future__ import annotations

import inspect
import io
import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

from ...node.payload import Payload
from ...spec.errors import DdpwError
from ...spec.jobspec import INJECTED, JobSpec
from ...store.schema import Signature
from ...store.trials import Packed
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
    made_by: str = ""
    """The library that has made the arguments, if it was not the user."""
    directions: tuple[str, ...] = ()
    """For a search: whether to minimize or maximize each of the objective's values."""


def rows_of(items: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Return the positional arguments that each item stands for. A tuple is several."""
    return [tuple(item) if isinstance(item, tuple) else (item,) for item in bounded(items)]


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


def signature_of(spec: JobSpec, pickler: TaskPickler) -> Signature | None:
    """Return what a sweep's function takes, or None if there is none or it does not tell."""
    try:
        every = list(inspect.signature(spec.function).parameters.values())  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    given = {*spec.kwargs, *(INJECTED if spec.kind == "wrapper" else ())}
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    entry = pickler.entry
    has_name = (
        inspect.isfunction(entry) and pickler.goes_by_name(entry) and "." not in entry.__qualname__
    )
    return Signature(
        [p.name for p in named if p.kind is not p.KEYWORD_ONLY],
        [p.name for p in named if p.default is p.empty and p.name not in given],
        any(p.kind is p.VAR_POSITIONAL for p in every),
        {
            name: label(value) if isinstance(value, int | float) else "?"
            for name, value in spec.kwargs.items()
        },
        f"{entry.__module__}:{entry.__name__}" if has_name else "",
    )


def label(value: Any) -> Any:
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
    return label(value.item()) if is_scalar else reprlib.repr(value)


def packed(sweep: SweepSpec, signature: Signature | None, pickler: TaskPickler) -> Iterator[Packed]:
    """Yield each trial's parameters for the table of trials, and its pickled arguments."""
    names = signature.positional if signature else []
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
        yield {name: label(value) for name, value in shown.items()}, buffer.getvalue()
