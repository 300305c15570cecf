"""Starting and stopping the keep loops of one or more GPUs."""

from __future__ import annotations

import atexit
import os
import threading
import time
from pathlib import Path
from typing import TypeVar

from ..machine import gpus
from ..spec.errors import DdpwError, PlatformError
from ..spec.keep_alive import KeepAlive
from ..spec.messages import plural, ranges, say, warn
from ..spec.units import show_bytes, show_seconds
from ..store.folder import JobFolder
from . import backends
from .loop import Loop

K = TypeVar("K", bound="Keeper")
ITERATIONS = 1000


class KeepAliveError(DdpwError, RuntimeError):
    """Keep-alive cannot start, or is forbidden."""


def refusal(target: str) -> str:
    """Return the reason to give when a target forbids holding GPUs."""
    return f"the target {target!r} forbids holding GPUs (allow_keep_alive = false)"


def forbidden_in_job() -> str | None:
    """Return the reason if this process is in a job whose target forbids holding GPUs, or None."""
    folder = os.environ.get("DDPW_JOB_DIR")
    job = JobFolder(Path(folder)) if folder else None
    return refusal(job.platform.target) if job and not job.manifest.site.allow_keep_alive else None


class Keeper:
    """Holds GPUs with one keep loop each, in a `with` block or between `keep` and `release`."""

    stop_timeout = 10.0
    """Seconds that `release` waits for a device that does not answer."""

    def __init__(
        self,
        settings: KeepAlive,
        *vendors: str,
        iterations: int = ITERATIONS,
        argument: str = "gpu_ids",
    ) -> None:
        self._backend, count = backends.find(*vendors)
        self._ranks = list(settings.gpu_ids or range(count))
        if max(self._ranks) >= count:
            raise PlatformError(
                f"{argument} names GPU {max(self._ranks)}, but this process sees "
                f"{plural(count, 'GPU')}, counted from 0{gpus.describe_mask()}."
            )
        self._settings, self._iterations = settings, iterations
        self._loops: list[Loop] = []
        self._earlier = 0.0
        self._lock = threading.RLock()

    def __enter__(self: K) -> K:
        self.keep()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def _which(self) -> str:
        return f"GPU{'s' * (len(self._ranks) > 1)} {ranges(self._ranks)}"

    @property
    def gpu_seconds(self) -> float:
        """The seconds for which memory has been held so far, added up over the GPUs."""
        return self._earlier + sum(loop.held_seconds for loop in self._loops)

    def keep(self) -> None:
        """Start holding, and return once each device is selected. If it raises, none is held."""
        with self._lock:
            if alive := [loop for loop in self._loops if loop.is_alive()]:
                if any(loop.stopping.is_set() for loop in alive):
                    raise KeepAliveError(
                        f"Keep-alive on {self._which} is still stopping, so it cannot start again."
                    )
                warn(f"keep-alive on {self._which} is running already.")
                return
            if why := forbidden_in_job():
                raise KeepAliveError(f"No GPU is held: {why}.")
            self.release()
            self._start()
            settings, limit = self._settings, self._settings.max_duration
            say(
                f"keep-alive starts on {self._which}: {show_bytes(settings.vram_to_keep)}"
                + " each" * (len(self._ranks) > 1)
                + (f", for at most {show_seconds(limit)}." if limit else ".")
            )

    def _start(self) -> None:
        atexit.register(self.release)  # A thread that is inside torch at exit aborts the process.
        try:
            for rank in self._ranks:
                self._loops.append(Loop(self._backend, rank, self._settings, self._iterations))
                self._loops[-1].start()
            for loop in self._loops:
                loop.ready.wait()
                if loop.error:
                    raise KeepAliveError(
                        f"Keep-alive cannot start on GPU {loop.rank}: {loop.error}"
                    ) from loop.error
        except BaseException:
            self._stop()
            raise

    def release(self) -> None:
        """Free the memory on all GPUs in parallel. Do nothing if none is held."""
        with self._lock:
            before = self._earlier
            if self._loops and self._stop():
                held = show_seconds((self._earlier - before) / len(self._ranks))
                say(f"keep-alive stops on {self._which}, held for {held}.")

    def _stop(self) -> bool:
        """Tell all loops to stop, and return whether they did so within `stop_timeout`.

        Each loop frees its memory and clears the cache as it ends, however late that is.
        """
        for loop in self._loops:
            loop.stopping.set()
        deadline = time.monotonic() + self.stop_timeout
        for loop in filter(Loop.is_alive, self._loops):
            loop.join(max(0, deadline - time.monotonic()))
        if late := [loop.rank for loop in self._loops if loop.is_alive()]:
            warn(f"keep-alive on GPU {ranges(late)} has not stopped yet; it will when it can.")
            return False
        self._earlier, self._loops = self.gpu_seconds, []
        atexit.unregister(self.release)
        return True
