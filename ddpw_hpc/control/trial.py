"""Trial: one call within a sweep."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..spec.errors import DdpwError, RemoteError
from ..spec.states import State
from ..store.changes import OUTPUTS, RECORDS
from ..store.folder import Attempt, JobFolder
from ..store.metrics import last_values
from ..store.schema import End, Findings, Try
from ..store.trials import Trials
from .job import remote_error
from .monitor import downloads, logs, metrics, results, visibility
from .monitor.log_files import LogFiles
from .monitor.patience import sitting_out
from .monitor.results import check_rank
from .reports import explanation

if TYPE_CHECKING:
    from .sweep import Sweep


class Trial:
    """One trial, in the state that it had when `sweep[index]` or `as_completed()` returned it."""

    def __init__(
        self, sweep: Sweep, job: JobFolder, trials: Trials, index: int, sweep_end: End | None
    ) -> None:
        self.index = index
        self._sweep, self._job = sweep, job
        record = _record_of(job, trials, index, sweep_end)
        self._record: Try | None = record
        self._stages = [trials.stage(index, n) for n in range(record.number + 1 if record else 1)]
        self._stage: Attempt = self._stages[-1]
        self._end = record.end if record and _is_settled(trials, record) else sweep_end
        self._running = not trials.is_due(record)

    def __repr__(self) -> str:
        return f"<Trial {self.index} of {self._job.id}: {self.state}>"

    @property
    def state(self) -> State:
        return self._end.state if self._end else State.RUNNING if self._running else State.PENDING

    @property
    def seconds(self) -> float | None:
        """How long its last try took."""
        record = self._record
        return record.end.time - record.started if record and record.end else None

    @property
    def output_dir(self) -> Path:
        """The output folder of its last try. It exists only if the trial wrote something there."""
        downloads.bring(self._job, OUTPUTS)
        return self._stage.output

    @property
    def error(self) -> RemoteError | None:
        """The error that says why it did not complete, or None if it did or has not ended."""
        if self._end is None or self._end.reason == "completed":
            return None
        text = explanation.ending(self._job, self._end, self._stage)
        return remote_error(
            f"Trial {self.index} of sweep {self._job.id} {text}",
            self._end,
            sweep=self._sweep,
            failed=[self.index],
        )

    def logs(self, rank: int | None = None) -> str:
        size, files = check_rank(self._job, rank), LogFiles(self._job, rank)
        return logs.text(files.of_try(self._stage, self._end), size, rank)

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """Return the (step, value) pairs from `context().log` by name, across all tries."""
        return metrics.of(self._job, self._stages, whole=True)

    def result(self, rank: int = 0) -> Any:
        """Return a rank's value, or raise the trial's RemoteError if it did not complete."""
        check_rank(self._job, rank)
        if error := self.error:
            raise error
        if self._end is None:
            raise DdpwError(f"Trial {self.index} is still {self.state}. Wait for the sweep first.")
        if self._record is None or self._record.end != self._end:
            raise results.gone(self._job, "trial's record", _success(self._stage, self.index))
        if inline := self._record.results.get(str(rank)):
            return results.from_bytes(self._job, base64.b64decode(inline))
        with sitting_out(self._job):
            return results.read(self._job, self._stage.result(rank), self._end)


def _success(stage: Attempt, index: int) -> Path:
    return stage.path.with_name(f"{index}.json")


def _is_settled(trials: Trials, record: Try | None) -> bool:
    """Whether a trial has succeeded, or has failed and gets no further try."""
    end = record and record.end
    return bool(end and (end.reason == "completed" or trials.has_failed(record)))


def _record_of(job: JobFolder, trials: Trials, index: int, sweep_end: End | None) -> Try | None:
    """Return a trial's latest try, and wait for it if the sweep's end says that it is settled."""
    record = trials.latest(index)
    if not sweep_end or _is_settled(trials, record):
        return record
    failure = sweep_end.failure
    is_whole = sweep_end.reason == "completed" or (failure and failure.kind == "trials")

    def missing() -> list[Path]:
        nonlocal record
        record = trials.latest(index)
        return [] if _is_settled(trials, record) else [_success(trials.stage(index, 0), index)]

    # A sweep whose hosts have all ended may leave trials undone, and only a note says so.
    if is_whole and not sweep_end.note and visibility.lag(job, sweep_end):
        visibility.await_files(job, sweep_end, RECORDS, missing)
    return record


def stage_of(trial: Trial) -> Attempt:
    return trial._stage


def end_of(trial: Trial) -> End | None:
    return trial._end


def last_metrics(trial: Trial) -> dict[str, float]:
    """Return the last value of each metric, as far as the job's folder here has them."""
    return last_values(trial._stages)


def findings(trial: Trial) -> Findings | None:
    """Return what a search's trial has drawn and found so far, or None if it is of no search."""
    plan = trial._job.manifest.sweep
    if not (plan and plan.directions):
        return None
    found = (stage.findings() for stage in reversed(trial._stages))
    return next(filter(None, found), Findings({}))
