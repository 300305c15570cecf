"""Which ends of an attempt are followed by another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .errors import PlatformError, did_you_mean

REASONS = ("worker_lost", "preempted", "timeout", "failed")
DEFAULT_REASONS = ("worker_lost", "preempted")
DEFAULT_ATTEMPTS = 100


@dataclass(frozen=True, init=False)
class Retry:
    max_attempts: int
    """Attempts in all, the first included. The task's own `requeue()` counts as well."""
    on: tuple[str, ...]
    """The ends that continue, out of `worker_lost`, `preempted`, `timeout` and `failed`."""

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
