"""Wrapper and @wrapper: a function on every rank, with its device, seed and process group ready."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..spec.errors import PlatformError
from ..spec.jobspec import JobSpec
from ..spec.platform import Platform
from .task import Task

if TYPE_CHECKING:
    from ..control.job import Job


class WrappedFunction(Task):
    """What `@wrapper` returns. Calling it is `start`."""

    _kind = "wrapper"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Job:
        return self.start(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> WrappedFunction:
        """On a method, the instance becomes the first argument."""
        if instance is None:
            return self
        return WrappedFunction(functools.partial(self.__wrapped__, instance), self.platform)


def _checked(platform: object) -> Platform:
    if not isinstance(platform, Platform):
        raise PlatformError(
            f"A Platform is needed here, not {platform!r}. Write, for one, "
            "@wrapper(Platform(n_gpus_per_node=2))."
        )
    return platform


def wrapper(platform: Platform) -> Callable[[Callable[..., Any]], WrappedFunction]:
    """Make calls of a function run it on a Platform."""
    return functools.partial(WrappedFunction, platform=_checked(platform))


class Wrapper:
    """Runs any function on a Platform. Each method takes the function, then its arguments."""

    def __init__(self, platform: Platform) -> None:
        self.platform = _checked(platform)

    def options(self, **changes: Any) -> Wrapper:
        """A copy with other Platform fields."""
        return Wrapper(self.platform.replace(**changes))

    def spec(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> JobSpec:
        """What would be submitted."""
        return WrappedFunction(function, self.platform).spec(*args, **kwargs)

    def start(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Job:
        """On this machine, wait, and raise on failure. Elsewhere, return once the job is queued."""
        return WrappedFunction(function, self.platform).start(*args, **kwargs)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Job:
        """Return at once. The job outlives this process."""
        return WrappedFunction(function, self.platform).submit(*args, **kwargs)

    def run(
        self, function: Callable[..., Any], /, *args: Any, stream_logs: bool = True, **kwargs: Any
    ) -> Any:
        """Wait, and return rank 0's value."""
        return WrappedFunction(function, self.platform).run(
            *args, stream_logs=stream_logs, **kwargs
        )
