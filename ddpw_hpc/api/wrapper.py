"""Wrapper and @wrapper: a function on every rank, with its device, seed and process group ready."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..spec.jobspec import JobSpec
from ..spec.platform import Platform
from .task import Task, checked_platform

if TYPE_CHECKING:
    from ..control.client import Client
    from ..control.job import Job
    from ..control.sweep import Sweep


class WrappedFunction(Task):
    """A function decorated with `@wrapper`. Calling it is the same as calling its `start`."""

    _kind = "wrapper"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Job:
        return self.start(*args, **kwargs)


def wrapper(
    platform: Platform, *, client: Client | None = None
) -> Callable[[Callable[..., Any]], WrappedFunction]:
    """Make calls of a function run it on a Platform."""
    return functools.partial(WrappedFunction, platform=checked_platform(platform), client=client)


class Wrapper:
    """Runs any function on a Platform. Each method takes the function, then its arguments."""

    def __init__(self, platform: Platform, *, client: Client | None = None) -> None:
        self.platform, self.client = checked_platform(platform), client

    def _task(self, function: Callable[..., Any]) -> WrappedFunction:
        return WrappedFunction(function, self.platform, self.client)

    def options(self, **changes: Any) -> Wrapper:
        """Return a copy with other Platform fields, or another `client`."""
        client = changes.pop("client", self.client)
        return Wrapper(self.platform.replace(**changes), client=client)

    def spec(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> JobSpec:
        """Return the JobSpec for a call of the function, without submitting it."""
        return self._task(function).spec(*args, **kwargs)

    def start(
        self, function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any
    ) -> Job:
        """Start a call of the function as a job, and return the Job.

        On this machine it waits, and raises on failure. Elsewhere it returns once the job is
        queued. As in DDPW, the function may be given as `target` instead.
        """
        task = self._task(kwargs.pop("target", None) if function is None else function)
        return task.start(*args, **kwargs)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Job:
        """Submit a call as a job, and return the Job at once. The job outlives this process."""
        return self._task(function).submit(*args, **kwargs)

    def run(
        self, function: Callable[..., Any], /, *args: Any, stream_logs: bool = True, **kwargs: Any
    ) -> Any:
        """Run a call of the function as a job, wait for it, and return rank 0's value."""
        return self._task(function).run(*args, stream_logs=stream_logs, **kwargs)

    def map(
        self,
        function: Callable[..., Any],
        iterable: Iterable[Any],
        /,
        parallelism: int | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        """Run a trial for each item, and return their values in input order."""
        return self._task(function).map(iterable, parallelism, **kwargs)

    def submit_map(
        self,
        function: Callable[..., Any],
        iterable: Iterable[Any],
        /,
        parallelism: int | None = None,
        **kwargs: Any,
    ) -> Sweep:
        """Start a trial for each item, and return at once."""
        return self._task(function).submit_map(iterable, parallelism, **kwargs)
