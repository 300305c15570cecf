"""Executor: a Platform behind `concurrent.futures`, so that `as_completed` and `wait` work."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from types import TracebackType
from typing import Any

from ..control.client import Client
from ..control.monitor import status
from ..control.run.futures import Pool
from ..spec import checks
from ..spec.errors import DdpwError
from ..spec.kinds import is_queued
from ..spec.platform import Platform
from ..spec.site import Site
from ..targets import target_named
from .remote import RemoteFunction
from .task import Task, checked_platform


class _ClosedError(DdpwError, RuntimeError):
    """Work was submitted to an Executor that has been shut down."""


class Executor(concurrent.futures.Executor):
    """An executor that runs each submitted call as one job on a Platform.

    For many short calls, a decorated function's `map` is faster.
    """

    def __init__(
        self, platform: Platform, max_workers: int | None = None, *, client: Client | None = None
    ) -> None:
        self.platform, self.client = checked_platform(platform), client
        wanted = None if max_workers is None else checks.whole(1)("max_workers", max_workers)
        self._pool = Pool(
            wanted
            if is_queued(platform.target)
            else target_named(platform.target, Site()).parallelism(platform, wanted)
        )
        self._closed = False

    def submit(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        """Submit a call as a job, and return its future, which holds a RemoteError on failure.

        A plain function runs as it would under `@remote`.
        """
        if self._closed:
            raise _ClosedError("This Executor has been shut down, and takes no more work.")
        kind = type(fn) if isinstance(fn, Task) else RemoteFunction
        return self._pool.add(kind(fn, self.platform, self.client).spec(*args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
        if cancel_futures:
            self._pool.each(lambda future, job: future.cancel())
        if wait:
            self._pool.join()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if not isinstance(error, KeyboardInterrupt):
                self.shutdown()
        finally:  # Cancel the jobs left after a Ctrl-C, because nobody could collect their results.
            self._pool.each(lambda future, job: future.cancel() or status.cancel(job))
