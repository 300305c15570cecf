"""Trial: one call within a sweep."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..spec.errors import DdpwError, RemoteError
from ..spec.states import State
from ..store.changes import LOGS, OUTPUTS
from ..store.folder import Attempt, JobFolder
from ..store.schema import End, Try
from ..store.trials import Trials
from .job import remote_error
from .monitor import downloads, logs, metrics, results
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
        record = trials.latest(index)
        self._record: Try | None = record
        self._stages = [trials.stage(index, n) for n in range(record.number + 1 if record else 1)]
        self._stage: Attempt = self._stages[-1]
        settled = (
            record
            and record.end
            and (record.end.reason == "completed" or trials.has_failed(record))
        )
        self._end = record.end if record and settled else sweep_end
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
        downloads.bring(self._job, LOGS)
        return logs.text(self._stage, check_rank(self._job, rank), rank)

    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """Return the (step, value) pairs from `context().log` by name, across all tries."""
        return metrics.of(self._job, self._stages, blocks=None)

    def result(self, rank: int = 0) -> Any:
        """Return a rank's value, or raise the trial's RemoteError if it did not complete."""
        check_rank(self._job, rank)
        if error := self.error:
            raise error
        if self._end is None or self._record is None:
            raise DdpwError(f"Trial {self.index} is still {self.state}. Wait for the sweep first.")
        if inline := self._record.results.get(str(rank)):
            return results.from_bytes(self._job, base64.b64decode(inline))
        return results.read(self._job, self._stage.result(rank))


def stage_of(trial: Trial) -> Attempt:
    return trial._stage


def end_of(trial: Trial) -> End | None:
    return trial._end
