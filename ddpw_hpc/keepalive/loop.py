"""The keep loop: one thread that holds memory on one GPU, and gives it short bursts of work."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from ..spec.keep_alive import KeepAlive
from ..spec.messages import say, warn
from ..spec.units import show_bytes, show_seconds
from .backends import Backend

_ELEMENT = 4
# A burst touches only a small part of the memory, and waits for the device often, so that it never
# delays a release.
_WORKED_ON, _QUEUED = 1 << 22, 32
# While our own bursts may show in the readings, the loop pauses for a clean reading after this many
# sampling periods.
_PERIODS_BETWEEN_LOOKS = 3


class Loop(threading.Thread):
    """The thread that holds one GPU, until `stopping` is set or `max_duration` has passed."""

    def __init__(self, backend: Backend, rank: int, settings: KeepAlive, iterations: int) -> None:
        super().__init__(name=f"ddpw-keep-{rank}", daemon=True)
        self.rank, self._backend = rank, backend
        self._settings, self._iterations = settings, iterations
        self.ready, self.stopping = threading.Event(), threading.Event()
        self.error: Exception | None = None
        """The error that kept the loop from starting, if any. It is final once `ready` is set."""
        self._tensor: Any = None
        self._since = self._until = self._deadline = math.inf
        self._last_burst = self._last_clear = -math.inf
        self._has_warned = False

    @property
    def held_seconds(self) -> float:
        return max(0.0, min(self._until, time.monotonic()) - self._since)

    def run(self) -> None:
        with ExitStack() as stack:
            try:
                device = self._backend.select(self.rank)
                utilisation = stack.enter_context(self._backend.watching(self.rank))
            except Exception as error:
                self.error = error
                return
            finally:
                self.ready.set()
            try:
                self._keep(device, utilisation)
            except Exception as error:
                warn(f"keep-alive on GPU {self.rank} stopped: {type(error).__name__}: {error}")
            self._tensor, self._until = None, time.monotonic()
            with suppress(Exception):  # A device that has failed has no cache left to clear.
                self._backend.clear_cache()

    def _keep(self, device: Any, utilisation: Callable[[], int | None]) -> None:
        limit = self._settings.max_duration or math.inf
        self._deadline = time.monotonic() + limit
        while not self._is_over():
            pause = self._yield_for(utilisation)
            if pause is None and self._allocate(device):
                self._burst()
            self.stopping.wait(
                min(pause or self._settings.interval, self._deadline - time.monotonic())
            )
        if not self.stopping.is_set():
            say(f"keep-alive lets GPU {self.rank} go after {show_seconds(limit)} (max_duration).")

    def _is_over(self) -> bool:
        return self.stopping.is_set() or time.monotonic() >= self._deadline

    def _yield_for(self, utilisation: Callable[[], int | None]) -> float | None:
        """Return the seconds to leave the GPU alone, or None if the loop may work on it."""
        settings, sampling = self._settings, self._backend.sampling
        if settings.busy_threshold < 0:
            return None
        load, now = utilisation(), time.monotonic()
        if load is None:
            if not self._has_warned:
                warn(
                    f"the load on GPU {self.rank} is unknown, so keep-alive leaves it alone. "
                    "busy_threshold=-1 holds it regardless."
                )
            self._has_warned = True
            return settings.interval
        if load <= settings.busy_threshold:
            self._last_clear = now
            return None
        blurred_for = self._last_burst + sampling - now
        if blurred_for <= 0:
            self._last_clear = -math.inf
            return settings.interval
        # That load may be our own. Go on for a while, then pause until a reading is free of it.
        return None if now - self._last_clear < _PERIODS_BETWEEN_LOOKS * sampling else blurred_for

    def _allocate(self, device: Any) -> bool:
        if self._tensor is None:
            size = self._settings.vram_to_keep
            try:
                self._tensor = self._backend.allocate(device, -(-size // _ELEMENT))
            except (RuntimeError, MemoryError) as error:
                if not isinstance(error, MemoryError) and "out of memory" not in str(error):
                    raise
                warn(
                    f"GPU {self.rank} is out of memory for {show_bytes(size)}; trying again in "
                    f"{show_seconds(self._settings.interval)}. Lower vram_to_keep, or see whether "
                    "another process uses it."
                )
                return False
            self._since = time.monotonic()
        return True

    def _burst(self) -> None:
        part = self._tensor[:_WORKED_ON]
        for done in range(1, self._iterations + 1):
            if self._is_over():
                break
            part.relu_()
            if done % _QUEUED == 0:
                self._backend.synchronize()
        self._backend.synchronize()
        self._last_burst = time.monotonic()
