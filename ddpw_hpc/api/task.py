"""A function bound to a Platform: what the decorators have in common."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec, Kind
from ..spec.platform import Platform
from .function_proxy import FunctionProxy

if TYPE_CHECKING:
    from ..control.bundle.sweep_spec import SweepSpec
    from ..control.client import Client
    from ..control.job import Job
    from ..control.sweep import Sweep

T = TypeVar("T", bound="Task")


class CallError(DdpwError, TypeError):
    """The function cannot be called with these arguments."""


def checked_platform(platform: object) -> Platform:
    if not isinstance(platform, Platform):
        raise PlatformError(
            f"A Platform is needed here, not {platform!r}. Write, for one, "
            "@wrapper(Platform(n_gpus_per_node=2))."
        )
    return platform


def checked_client(client: object) -> Client:
    from ..control.client import Client

    if not isinstance(client, Client):
        raise PlatformError(f"client must be a Client, such as Client(home=...), not {client!r}.")
    return client


class Task(FunctionProxy):
    """A function bound to a Platform, with the methods that run it as a job or a sweep."""

    # `control` is imported on first use: every rank imports this module, and submits nothing.
    _kind: ClassVar[Kind]

    def __init__(
        self, function: Callable[..., Any], platform: Platform, client: Client | None = None
    ) -> None:
        if isinstance(function, Task):
            client = client or function.client
            function = function.__wrapped__
        if not callable(function) and not isinstance(function, classmethod):
            raise CallError(
                f"The task must be a function, not {function!r}. Pass it without calling it."
            )
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise CallError(
                f"{getattr(function, '__name__', function)} is a generator or an async function, "
                "so calling it would run nothing. Give a plain function that drives it."
            )
        super().__init__(function)
        self.platform, self.client = platform, client and checked_client(client)

    def _settings(self) -> tuple[Any, ...]:
        return self.platform, self.client

    def options(self: T, **changes: Any) -> T:
        """Return a copy with other Platform fields, or another `client`."""
        client = changes.pop("client", self.client)
        return type(self)(self.__wrapped__, self.platform.replace(**changes), client)

    def spec(self, /, *args: Any, **kwargs: Any) -> JobSpec:
        """Return the JobSpec for a call with these arguments, without submitting it."""
        self._check_call(args, kwargs)
        return JobSpec(
            self.platform, self._kind, self.__wrapped__, args, kwargs, client=self.client
        )

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], where: str = "") -> None:
        """Raise CallError if the function cannot take these arguments.

        Otherwise a missing argument would show only after a wait in the queue.
        """
        from ..node.rank.task_call import injected_names

        function = self.__wrapped__
        ours = injected_names(function, len(args)) if self._kind == "wrapper" else []
        try:
            signature = inspect.signature(function, follow_wrapped=False)
        except (TypeError, ValueError):  # Built-in functions may have no signature.
            return
        try:
            signature.bind(*args, **dict.fromkeys(ours) | kwargs)
        except TypeError as error:
            name = getattr(function, "__name__", "The task")
            raise CallError(f"{name}{signature} cannot be called so{where}: {error}.") from None

    def start(self, /, *args: Any, **kwargs: Any) -> Job:
        """Start the call as a job, and return the Job.

        On this machine it waits, and raises on failure. Elsewhere it returns once the job is
        queued.
        """
        from ..control.run import calls

        return calls.start(self.spec(*args, **kwargs))

    def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        """Submit the call as a job, and return the Job at once. The job outlives this process."""
        from ..control.run import calls

        return calls.submit(self.spec(*args, **kwargs))

    def run(self, /, *args: Any, stream_logs: bool = True, **kwargs: Any) -> Any:
        """Run the call as a job, wait for it, and return rank 0's value."""
        from ..control.run import calls

        return calls.run(self.spec(*args, **kwargs), stream_logs=stream_logs)

    def _trials(
        self, iterable: Iterable[Any], parallelism: int | None, pack: bool, common: dict[str, Any]
    ) -> tuple[JobSpec, SweepSpec]:
        from ..control.bundle.sweep_spec import SweepSpec, rows_of

        rows = rows_of(iterable)
        for index in {len(rows[index]): index for index in reversed(range(len(rows)))}.values():
            self._check_call(rows[index], common, f" in trial {index}")
        spec = JobSpec(
            self.platform, self._kind, self.__wrapped__, kwargs=common, client=self.client
        )
        return spec, SweepSpec([(row, {}) for row in rows], parallelism, pack)

    def submit_map(
        self,
        iterable: Iterable[Any],
        /,
        parallelism: int | None = None,
        *,
        pack: bool = True,
        **kwargs: Any,
    ) -> Sweep:
        """Start a trial for each item, and return at once. A tuple is several arguments.

        Other keywords go to every trial. With `pack=False`, each has an allocation of its own.
        """
        from ..control.run import calls

        return calls.submit_sweep(*self._trials(iterable, parallelism, pack, kwargs))

    def map(
        self,
        iterable: Iterable[Any],
        /,
        parallelism: int | None = None,
        *,
        pack: bool = True,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """Run trials as `submit_map` does, wait for all, and return their values in input order."""
        from ..control.run import calls

        spec, trials = self._trials(iterable, parallelism, pack, kwargs)
        if not trials.calls:
            return []
        sweep = calls.submit_sweep(spec, trials, attached=True)
        return sweep.results(return_exceptions=return_exceptions)
