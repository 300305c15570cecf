"""Recording in a job's folder how long GPUs were held for that job."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..spec.errors import StoreError
from ..store import records
from ..store.folder import Launch
from ..store.schema import Held
from .keeper import Keeper

_WRITE_EVERY = 10.0


class HeldTime:
    """One record of held GPU time, which adds up however often GPUs are held and released."""

    def __init__(self, launch: Launch, *, in_task: bool) -> None:
        self._path = launch.held / f"{os.urandom(6).hex()}.json"
        self._in_task, self._total = in_task, 0.0

    @contextmanager
    def counting(self, keeper: Keeper) -> Iterator[None]:
        """Add the time that the keeper holds GPUs during the block to the record.

        The record is written at intervals, so that a running or killed job shows its time too.
        """
        done, before = threading.Event(), self._total - keeper.gpu_seconds

        def write() -> None:
            self._total = before + keeper.gpu_seconds
            with suppress(StoreError, OSError):  # The record is not worth failing the job for.
                if self._total:
                    self._path.parent.mkdir(exist_ok=True)
                    records.write(self._path, Held(self._total, self._in_task))

        def tend() -> None:
            while not done.wait(_WRITE_EVERY):
                write()

        thread = threading.Thread(target=tend, name="ddpw-tally", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            write()
