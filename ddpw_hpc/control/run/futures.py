"""Running jobs behind `concurrent.futures` futures, for the Executor."""

from __future__ import annotations

import concurrent.futures
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...spec.errors import DdpwError
from ...spec.jobspec import JobSpec
from ...spec.states import State
from ...store.folder import JobFolder
from ...store.home import remove
from ..job import Job
from ..monitor import downloads, status
from ..monitor.patience import sitting_out
from ..monitor.watch import Watch
from ..submit import job_request, submission


@dataclass
class _Entry:
    future: concurrent.futures.Future[Any]
    job: JobFolder
    slot: int | None = None
    """The job's number among those that are under way, or None until it is started."""
    watch: Watch | None = None


class Pool:
    """A queue of prepared jobs, with one thread that starts them and settles their futures.

    At most `slots` jobs are under way at once. None means no limit.
    """

    def __init__(self, slots: int | None) -> None:
        self._slots = slots
        self._entries: list[_Entry] = []
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None

    def add(self, spec: JobSpec) -> concurrent.futures.Future[Any]:
        entry = _Entry(concurrent.futures.Future(), submission.prepare(job_request.check(spec)))
        with self._lock:
            try:
                self._start(entry)
            except Exception:
                remove(entry.job.path)
                raise
            self._entries.append(entry)
            if self._thread is None:
                # Not a daemon: like the standard executors, it finishes its work before exit.
                self._thread = threading.Thread(target=self._watch, name="ddpw-executor")
                self._thread.start()
        return entry.future

    def _start(self, entry: _Entry) -> None:
        taken = {other.slot for other in self._entries}
        first_in_line = not any(other.slot is None for other in self._entries if other is not entry)
        slot = next(slot for slot in range(len(taken) + 1) if slot not in taken)
        if (first_in_line or entry in self._entries) and slot < (self._slots or slot + 1):
            submission.start(entry.job, attached=True, slot=slot)
            entry.slot = slot

    def _watch(self) -> None:
        while True:
            with self._lock:
                if not self._entries:
                    self._thread = None
                    return
                entries = list(self._entries)
            with suppress(DdpwError, OSError):  # Each job's own poll reports what persists.
                downloads.look_ahead(entry.job for entry in entries if entry.slot is not None)
            for entry in entries:
                if self._settles(entry):
                    with self._lock:
                        self._entries.remove(entry)
            time.sleep(0.05 if self._slots else 0.25)

    def _settles(self, entry: _Entry) -> bool:
        """Advance one job, and give its future any error. Return whether the future is settled."""
        try:
            with sitting_out(entry.job):
                return self._advance(entry)
        except (DdpwError, OSError) as error:
            if not entry.future.done():
                entry.future.set_exception(error)
            return True

    def _advance(self, entry: _Entry) -> bool:
        """Start, poll or withdraw one job, and return whether its future is settled."""
        future = entry.future
        if future.cancelled():
            self._withdraw(entry)
            return not future.set_running_or_notify_cancel()
        if entry.slot is None:
            with self._lock:
                self._start(entry)
            return False
        entry.watch = entry.watch or Watch(entry.job)
        state = entry.watch.report().state
        if state in (State.PENDING, State.UNKNOWN):
            return False
        if not future.running() and not future.set_running_or_notify_cancel():
            self._withdraw(entry)
            return True
        if state.is_final:
            future.set_result(Job(entry.job).result())
        return state.is_final

    def _withdraw(self, entry: _Entry) -> None:
        if entry.slot is None:
            remove(entry.job.path)
        else:
            status.cancel(entry.job)

    def each(self, action: Callable[[concurrent.futures.Future[Any], JobFolder], object]) -> None:
        """Call `action` with the future and the folder of each job in the pool, newest first."""
        with self._lock:
            entries = list(self._entries)
        for entry in reversed(entries):
            action(entry.future, entry.job)

    def join(self) -> None:
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()
