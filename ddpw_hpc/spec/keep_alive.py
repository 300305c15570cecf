"""KeepAlive: how GPUs are held. All of it is checked before any device is touched."""

from __future__ import annotations

import functools
import math
import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from .errors import ArgumentTypeError, PlatformError
from .messages import warn
from .units import parse_seconds

Size = int | float | str
Span = float | str | timedelta

_SIZE = re.compile(r"(\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})\s*(?:([kmgtp])(i?))?(b?)", re.I | re.A)
_SMALLEST, _LARGEST = 4, 1 << 50
_MOST_GPUS = 64


def parse_size(size: Size) -> int:
    """Return the number of bytes in a size, rounded up.

    `"512MB"` is decimal, `"1.5GiB"` and `"1G"` are binary, and a bare number is bytes.
    """
    return _size("size", size)


def _size(name: str, size: Any) -> int:
    if isinstance(size, bool) or not isinstance(size, str | Real):
        raise ArgumentTypeError(f"{name} must be bytes, or text such as '1GiB', not {size!r}.")
    amount: Any = _spelt_size(name, size) if isinstance(size, str) else size
    if not _SMALLEST <= amount <= _LARGEST:
        raise PlatformError(f"{name} must be from 4 bytes to 1 PiB, not {size!r}.")
    return int(-(-amount // 1))


def _spelt_size(name: str, text: str) -> Any:
    from fractions import Fraction

    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise PlatformError(f"{name} must be a size such as '1GiB' or '512MB', not {text!r}.")
    number, prefix, binary, unit = match.groups("")
    if prefix.isupper() and unit == "b":
        raise PlatformError(
            f"{name} is {text!r}, which could mean bits. For bytes, write "
            f"'{number}{prefix}B' (decimal) or '{number}{prefix}iB' (binary)."
        )
    base = 1000 if unit and not binary else 1024
    return Fraction(number) * base ** ("kmgtp".index(prefix.lower()) + 1 if prefix else 0)


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.")
    if not least <= int(value) <= most:
        span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise PlatformError(f"{name} must be {span}, not {value!r}.")
    return int(value)


def seconds(name: str, value: Any) -> float:
    """Return a duration in seconds. It must be positive, and no longer than a thread can wait."""
    amount: Any = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(amount, bool) or not isinstance(amount, str | Real):
        raise ArgumentTypeError(f"{name} must be a number of seconds, not {value!r}.")
    try:
        amount = parse_seconds(amount, bare_unit=1) if isinstance(amount, str) else amount
    except ValueError:
        amount = math.nan
    if not 0 < amount <= threading.TIMEOUT_MAX:
        raise PlatformError(
            f"{name} must be a positive number of seconds, at most {threading.TIMEOUT_MAX:.0f}, "
            f"or a duration such as '30m', not {value!r}."
        )
    return float(amount)


def _gpu_ids(ids: Any) -> tuple[int, ...]:
    if not isinstance(ids, Iterable) or isinstance(ids, str | bytes | Mapping):
        raise ArgumentTypeError(f"gpu_ids must be a list such as [0, 2], or None, not {ids!r}.")
    chosen = tuple(integer("Each of gpu_ids", one, 0) for one in ids)
    if not 0 < len(chosen) <= _MOST_GPUS:
        raise PlatformError(
            f"gpu_ids must name 1 to {_MOST_GPUS} GPUs, not {len(chosen)}. None means all."
        )
    if len(set(chosen)) < len(chosen):
        raise PlatformError(f"gpu_ids names a GPU twice: {list(chosen)}.")
    return chosen


def _threshold(value: Any) -> float:
    wanted = f"busy_threshold must be a percentage from 0 to 100, or -1, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentTypeError(wanted)
    if value != -1 and not 0 <= float(value) <= 100:
        raise PlatformError(wanted)
    if 0 < float(value) < 1:
        _warn_of_fraction(float(value))
    return int(float(value)) if float(value).is_integer() else float(value)


@functools.cache
def _warn_of_fraction(value: float) -> None:
    warn(
        f"busy_threshold is a percentage, so {value:g} means {value:g}%, and almost any work "
        f"pauses keep-alive. For {100 * value:g}%, give {100 * value:g}."
    )


@dataclass(frozen=True, init=False)
class KeepAlive:
    """The settings for holding GPUs: which ones, with how much memory, and for how long."""

    vram_to_keep: int
    """Bytes to hold on each GPU."""
    gpu_ids: tuple[int, ...] | None
    """The GPUs to hold, by their positions among the visible ones. None means all of them."""
    interval: float
    """Seconds between bursts of work."""
    busy_threshold: float
    """The utilisation, in percent, above which keep-alive leaves a GPU alone.

    A GPU whose utilisation is unknown is left alone too. With -1, a GPU never is.
    """
    max_duration: float | None
    """Seconds after which the GPUs are let go. None is no limit."""

    def __init__(
        self,
        vram_to_keep: Size = "1GiB",
        *,
        gpu_ids: Iterable[int] | None = None,
        interval: Span = 1.0,
        busy_threshold: float = 25,
        max_duration: Span | None = 3600,
    ) -> None:
        vars(self).update(
            vram_to_keep=_size("vram_to_keep", vram_to_keep),
            gpu_ids=None if gpu_ids is None else _gpu_ids(gpu_ids),
            interval=seconds("interval", interval),
            busy_threshold=_threshold(busy_threshold),
            max_duration=None if max_duration is None else seconds("max_duration", max_duration),
        )
