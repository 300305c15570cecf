"""Sweep: a handle on many trials of one task."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..spec.errors import DdpwError, RemoteError
from ..spec.states import State
from ..store import records
from ..store.changes import METRICS
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.schema import End
from ..store.trials import Trials, read_parameters
from .job import Stored, remote_error
from .monitor import downloads, status, sweep_progress, visibility
from .monitor.patience import left_of, sitting_out
from .monitor.results import attempt_of
from .monitor.wait import polls, wait
from .reports import explanation
from .trial import Trial, end_of, findings, last_metrics, stage_of


class Sweep(Stored):
    """A handle on a sweep and its trials. Get one from `submit_map`, or with `Sweep.load`."""

    _seen_end: End | None = None

    @staticmethod
    def load(key: str | int) -> Sweep:
        """Open a sweep by its id, a unique prefix of it, its name (the newest), or its Slurm id."""
        job = Home.default().find(str(key))
        if not job.manifest.sweep:
            raise DdpwError(f"{job.id} is a single job. Open it with Job.load.")
        return Sweep(job)

    def _trials(self) -> Trials:
        return Trials(self._folder, self._folder.current().number)

    def _uncovered(self, end: End | None) -> End | None:
        """Return `end`, after dropping what this host cached of the trials while they ran."""
        job = self._folder
        is_news, self._seen_end = end != self._seen_end, end
        if end and is_news and not job.manifest.away and visibility.lag(job, end):
            visibility.uncover(job, folder := job.path / "trials")
            for name in records.names_in(folder):
                records.refresh(folder / name)
        return end

    def _end(self) -> End | None:
        return self._uncovered(status.status(self._folder).end)

    def __len__(self) -> int:
        return self._trials().count

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Trial:
        end = self._end()
        return Trial(self, self._folder, self._trials(), range(len(self))[index], end)

    def __iter__(self) -> Iterator[Trial]:
        end, trials = self._end(), self._trials()
        return (Trial(self, self._folder, trials, index, end) for index in range(trials.count))

    @property
    def failed(self) -> list[int]:
        """The indices of trials that have failed. After the end, of all that did not complete."""
        ended, trials = self._end(), self._trials()
        return [
            index for index, record in trials.incomplete() if ended or trials.has_failed(record)
        ]

    def wait(self, timeout: float | None = None) -> State:
        """Wait for all trials, with a progress bar on a terminal."""
        return attend(self._folder, timeout).state

    def results(
        self, timeout: float | None = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """Wait for all trials, and return their values in input order.

        If any failed, raise a RemoteError that has their indices as `failed` and this sweep as
        `sweep`. With `return_exceptions`, put each failed trial's RemoteError in the list instead.
        """
        with sitting_out(self._folder, timeout):
            end = attend(self._folder, timeout)
            with sitting_out(self._folder):
                if not return_exceptions and end.reason != "completed":
                    raise self._error(end)
                return [trial.error or trial.result() for trial in self]

    def _error(self, end: End) -> RemoteError:
        failed = self.failed
        text = f"Sweep {self.id} ({self.name}) {explanation.ending(self._folder, end)}"
        first = end_of(self[failed[0]]) if failed else None
        if first and first != end:
            text += f"\n{self[failed[0]].error}"
        hint = (
            f"The other results are kept: Sweep.load({self.id!r}).results(return_exceptions=True)."
        )
        return remote_error(f"{text}\n{hint}", first or end, sweep=self, failed=failed)

    def as_completed(self, timeout: float | None = None) -> Iterator[Trial]:
        """Yield each trial as it ends, whether or not it completed."""
        job, start = self._folder, time.monotonic()
        with sitting_out(job, timeout):
            trials = self._trials()
        yielded: set[int] = set()
        pace = sweep_progress.Pace()
        for end in polls(job, timeout):
            if not end and not pace.is_due():
                continue
            with sitting_out(job, left_of(timeout, start)):
                if self._uncovered(end) or not trials.is_of(job.current()):
                    trials = self._trials()
                incomplete = {} if end else dict(trials.incomplete())
                pace.note(sweep_progress.tally(trials, list(incomplete.values())))
                still_open = {i for i, last in incomplete.items() if not trials.has_failed(last)}
                news = {*range(trials.count)} - still_open - yielded
                ended = [Trial(self, job, trials, index, end) for index in sorted(news)]
            yielded |= news
            yield from sorted(ended, key=lambda trial: getattr(end_of(trial), "time", 0))

    def extend(self, iterable: Iterable[Any]) -> Sweep:
        """Add a trial for each item, as `submit_map` would make it, and return this sweep at once.

        The sweep may be running or have ended. The new trials run its code, and come last in its
        table. For a script or a command, each item is a dict with the placeholders' values.
        """
        from .submit import extension

        extension.extend(self._folder, extension.calls_for(self._folder, iterable))
        return self

    def retry_failed(self, *, refresh: bool = False, **changes: Any) -> Sweep:
        """Wait for the sweep, rerun the trials that did not complete, and return this sweep.

        `changes` and `refresh` are as for `Job.retry`.
        """
        from .submit import relaunch, revisions  # Watching a sweep needs none of this.

        revisions.platform_with(self._folder, changes)  # A mistake must not show after the wait.
        if attend(self._folder).reason != "completed":
            relaunch.relaunch(self._folder, changes, refresh=refresh)
        return self

    def table(self) -> list[dict[str, Any]]:
        """Return a dict for each trial.

        Its keys are `index`, `parameters`, `state`, `seconds`, `result`, `error` and `metrics`,
        which has the last value of each name that the trial has logged. A search's rows also have
        `pruned`.
        """
        return [
            row | {"result": trial.result()} if trial.state is State.COMPLETED else row
            for trial, row in rows_without_results(self)
        ]


def rows_without_results(sweep: Sweep) -> Iterator[tuple[Trial, dict[str, Any]]]:
    """Yield each trial with its row of `Sweep.table`, but unpickle nothing of the task's."""
    job = sweep._folder
    downloads.bring(job, METRICS)
    trials = list(sweep)  # They are listed first, because more may be added at any moment.
    for trial, labels in zip(trials, read_parameters(job), strict=False):
        end, search = end_of(trial), findings(trial)
        row = {
            "index": trial.index,
            "parameters": search.parameters if search else labels,
            "state": trial.state,
            "seconds": trial.seconds,
            "result": None,
            "error": end.failure.message if end and end.failure else None,
            "metrics": last_metrics(trial),
        }
        yield trial, (row | {"pruned": search.pruned} if search else row)


def attend(job: JobFolder, timeout: float | None = None) -> End:
    """Wait for a sweep to end, with a progress bar if it is verbose and stderr is a terminal."""
    with sitting_out(job, timeout):
        if not sys.stderr.isatty() or not job.platform.verbose or job.current().end():
            return wait(job, timeout)
        with _bar(job) as update:
            return wait(job, timeout, update)


@contextmanager
def _bar(job: JobFolder) -> Iterator[Callable[[], None]]:
    from rich import progress as bars
    from rich.console import Console

    trials, pace, due = Trials(job, job.current().number), sweep_progress.Pace(), 0.0
    label = bars.TextColumn("{task.description}", markup=False)
    columns = (label, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task(job.manifest.name, total=trials.count)

        def update(*, at_once: bool = False) -> None:
            nonlocal due
            if not at_once and time.monotonic() < due:
                return
            if at_once or pace.is_due():
                pace.note(counts := sweep_progress.count(trials))
                text = job.manifest.name + (f" ({counts.failed} failed)" if counts.failed else "")
                ended = counts.completed + counts.failed
                bar.update(task, total=counts.total, completed=ended, description=text)
            bar.refresh()
            due = time.monotonic() + 0.5

        yield update
        update(at_once=True)


def output_folders(job: JobFolder) -> Iterator[tuple[str, Path]]:
    """Yield a job's folder of outputs under the name "", and each of its trials' as `trial-I`."""
    if not job.manifest.sweep:
        yield "", attempt_of(job).output
        return
    yield "", job.path / "output"
    for trial in Sweep(job):
        if (folder := stage_of(trial).output).exists():
            yield f"trial-{trial.index}", folder
