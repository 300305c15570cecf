"""Actions that may take minutes. They go on, and keep their outcome, when a tab is closed."""

from __future__ import annotations

import ctypes
import itertools
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from ..spec.errors import DdpwError
from ..spec.messages import say

_MOST_KEPT = 50
_LAST_WAIT = 3.0


@dataclass
class BackgroundTask:
    """One action that runs in the background, as the page shows it."""

    id: int
    title: str
    state: str = "running"
    """`running`, and then `done` or `failed`."""
    message: str = ""
    job: str | None = None
    dismissed: bool = False


def explained(error: Exception) -> str:
    """Return the message to show for an error, and print the traceback of an unexpected one.

    It must be called while the error is being handled.
    """
    if isinstance(error, DdpwError):
        return str(error)
    traceback.print_exc()
    return f"{type(error).__name__}: {error}. The terminal of `ddpw serve` has the traceback."


class BackgroundTasks:
    """The running and recent background tasks. `afterwards` is called whenever one ends."""

    def __init__(self, afterwards: Callable[[], None]) -> None:
        self._afterwards, self._ids = afterwards, itertools.count(1)
        self._lock = threading.Lock()
        self._all: list[BackgroundTask] = []
        self._threads: dict[threading.Thread, tuple[BackgroundTask, bool]] = {}

    def all(self) -> list[BackgroundTask]:
        return list(self._all)

    def start(
        self,
        title: str,
        work: Callable[[BackgroundTask], str],
        *,
        once: bool = True,
        ends: bool = False,
    ) -> BackgroundTask:
        """Run `work` in a thread, and return its task. `work` returns the message for the user.

        With `once`, a running task of the same title is returned instead. `ends` marks work that
        ends jobs or boxes, which the server waits for when it exits.
        """
        with self._lock:
            running = [task for task in self._all if task.state == "running"]
            if once and (same := next((e for e in running if e.title == title), None)):
                return same
            task = BackgroundTask(next(self._ids), title)
            recent = self._all[-_MOST_KEPT:]
            self._all = [*(e for e in running if e not in recent), *recent, task]
            thread = threading.Thread(target=self._run, args=[task, work], daemon=True)
            self._threads = {t: own for t, own in self._threads.items() if t.is_alive()}
            self._threads[thread] = task, ends
            thread.start()
        return task

    def close(self) -> None:
        """Wait for the tasks that end jobs or boxes, and interrupt the others as Ctrl-C would.

        Otherwise a task could still order a box while the server exits.
        """
        with self._lock:
            alive = {t: own for t, own in self._threads.items() if own[0].state == "running"}
        for thread in (thread for thread, (_, ends) in alive.items() if not ends):
            ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
        for thread, (task, ends) in alive.items():
            if ends:
                say(f"{task.title} is not done yet. Another Ctrl-C gives up waiting for it.")
            thread.join(None if ends else _LAST_WAIT)

    def _run(self, task: BackgroundTask, work: Callable[[BackgroundTask], str]) -> None:
        try:
            task.message, state = work(task), "done"
        except Exception as error:
            task.message, task.job, state = explained(error), None, "failed"
        for earlier in self._all:  # A later try has shown that its cause is gone.
            is_mended = state == "done" and earlier.state == "failed"
            earlier.dismissed |= is_mended and earlier.title == task.title
        self._afterwards()
        task.state = state
        if state == "failed":
            say(f"{task.title} failed. {task.message}")
