"""A function bound to a Platform: what the decorators have in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..spec.errors import DdpwError
from ..spec.jobspec import JobSpec, Kind
from ..spec.platform import Platform

if TYPE_CHECKING:
    from ..control.job import Job

T = TypeVar("T", bound="Task")


class CallError(DdpwError, TypeError):
    """The function cannot be called with these arguments."""


class Task:
    # `control` is imported on first use: every rank imports this module, and submits nothing.
    _kind: ClassVar[Kind]
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], platform: Platform) -> None:
        if isinstance(function, Task):
            function = function.__wrapped__
        if not callable(function):
            raise CallError(
                f"The task must be a function, not {function!r}. Pass it without calling it."
            )
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise CallError(
                f"{getattr(function, '__name__', function)} is a generator or an async "
                "function, so "
                "calling it would run nothing. Give a plain function that drives it."
            )
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.platform = platform

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__, self.platform)

    def options(self: T, **changes: Any) -> T:
        """A copy with other Platform fields."""
        return type(self)(self.__wrapped__, self.platform.replace(**changes))

    def spec(self, /, *args: Any, **kwargs: Any) -> JobSpec:
        """What would be submitted."""
        self._check_call(args, kwargs)
        return JobSpec(self.platform, self._kind, self.__wrapped__, args, kwargs)

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], where: str = "") -> None:
        """A missing argument should not take a wait in the queue to show."""
        from ..node.task import injected_names

        function = self.__wrapped__
        ours = injected_names(function, len(args)) if self._kind == "wrapper" else []
        try:
            signature = inspect.signature(function, follow_wrapped=False)
        except (TypeError, ValueError):  # Built-in functions may have none.
            return
        try:
            signature.bind(*args, **dict.fromkeys(ours) | kwargs)
        except TypeError as error:
            name = getattr(function, "__name__", "The task")
            raise CallError(f"{name}{signature} cannot be called so{where}: {error}.") from None

    def start(self, /, *args: Any, **kwargs: Any) -> Job:
        """On this machine, wait, and raise on failure. Elsewhere, return once the job is queued."""
        from ..control import calls

        return calls.start(self.spec(*args, **kwargs))

    def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        """Return at once. The job outlives this process."""
        from ..control import calls

        return calls.submit(self.spec(*args, **kwargs))

    def run(self, /, *args: Any, stream_logs: bool = True, **kwargs: Any) -> Any:
        """Wait, and return rank 0's value."""
        from ..control import calls

        return calls.run(self.spec(*args, **kwargs), stream_logs=stream_logs)
