"""Retry: the rule for when a job gets another attempt."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .errors import PlatformError, did_you_mean

REASONS = ("worker_lost", "preempted", "timeout", "failed")
DEFAULT_REASONS = ("worker_lost", "preempted")
DEFAULT_ATTEMPTS = 100


@dataclass(frozen=True, init=False)
class Retry:
    """The most attempts that a job may have, and the reasons for which it gets another."""

    max_attempts: int
    """The most attempts, including the first and those that the task's `requeue()` asks for."""
    on: tuple[str, ...]
    """The reasons to retry for, out of `worker_lost`, `preempted`, `timeout` and `failed`."""

    def __init__(
        self, max_attempts: int = DEFAULT_ATTEMPTS, on: str | Iterable[str] = REASONS
    ) -> None:
        if type(max_attempts) is not int or max_attempts < 1:
            raise PlatformError(
                f"Retry's max_attempts must be a whole number, 1 or more, not {max_attempts!r}."
            )
        chosen = list(on) if isinstance(on, Iterable) and not isinstance(on, str) else [on]
        for reason in chosen:
            if reason not in REASONS:
                raise PlatformError(
                    f"Retry's on takes {', '.join(REASONS)}, not {reason!r}."
                    + did_you_mean(str(reason), REASONS)
                )
        object.__setattr__(self, "max_attempts", max_attempts)
        object.__setattr__(self, "on", tuple(reason for reason in REASONS if reason in chosen))
