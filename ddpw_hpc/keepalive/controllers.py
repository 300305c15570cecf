"""The public subclasses of Keeper, which differ only in their arguments, and `wait_until`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

from ..spec.errors import ArgumentTypeError, WaitTimeoutError
from ..spec.keep_alive import KeepAlive, Size, Span, integer, seconds
from ..spec.units import show_seconds
from .keeper import ITERATIONS, Keeper

T = TypeVar("T")


class _OneGpu(Keeper):
    """The base class of the controllers that hold a single GPU of one vendor."""

    _vendor: ClassVar[str]

    def __init__(
        self,
        rank: int = 0,
        *,
        interval: Span = 1.0,
        vram_to_keep: Size = "1GiB",
        iterations: int = ITERATIONS,
        busy_threshold: float = 25,
        max_duration: Span | None = None,
    ) -> None:
        self.rank = integer("rank", rank, 0)
        """The GPU's ordinal among the visible ones."""
        settings = KeepAlive(
            vram_to_keep,
            gpu_ids=[rank],
            interval=interval,
            busy_threshold=busy_threshold,
            max_duration=max_duration,
        )
        iterations = integer("iterations", iterations, 1)
        super().__init__(settings, self._vendor, iterations=iterations, argument="rank")


class CudaGPUController(_OneGpu):
    """Holds one NVIDIA GPU, as a context manager or between `keep()` and `release()`."""

    _vendor = "cuda"

    def __init__(self, rank: int = 0, *, relu_iterations: int = ITERATIONS, **options: Any) -> None:
        if "iterations" in options:
            raise ArgumentTypeError("CudaGPUController takes relu_iterations, not iterations.")
        super().__init__(rank, iterations=integer("relu_iterations", relu_iterations, 1), **options)


class RocmGPUController(_OneGpu):
    """Holds one AMD GPU."""

    _vendor = "rocm"


class MacMGPUController(_OneGpu):
    """Holds Apple silicon's GPU. It has no telemetry, so it needs `busy_threshold=-1`."""

    _vendor = "mps"


class GlobalGPUController(Keeper):
    """Holds several GPUs of whichever kind is here, each in a thread of its own."""

    def __init__(
        self,
        gpu_ids: Iterable[int] | None = None,
        interval: Span = 1.0,
        vram_to_keep: Size = "1GiB",
        busy_threshold: float = 25,
        *,
        max_duration: Span | None = None,
    ) -> None:
        super().__init__(
            KeepAlive(
                vram_to_keep,
                gpu_ids=gpu_ids,
                interval=interval,
                busy_threshold=busy_threshold,
                max_duration=max_duration,
            )
        )
        self.gpu_ids = list(self._ranks)


def wait_until(
    predicate: Callable[[], T],
    *,
    poll_interval: Span = 1.0,
    timeout: Span | None = None,
    **options: Any,
) -> T:
    """Hold GPUs until `predicate()` is true, and return its value.

    `options` are GlobalGPUController's. After `timeout` seconds it raises a TimeoutError.
    """
    if not callable(predicate):
        raise ArgumentTypeError(f"predicate must be a function, not {predicate!r}.")
    pause = seconds("poll_interval", poll_interval)
    limit = float("inf") if timeout is None else seconds("timeout", timeout)
    controller, deadline = GlobalGPUController(**options), time.monotonic() + limit
    if value := predicate():
        return value
    with controller:
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            if value := predicate():
                return value
    raise WaitTimeoutError(f"The condition was not met within {show_seconds(limit)}.")
