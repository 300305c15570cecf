"""What a page is about: a job, a sweep, or one of its trials."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..control.monitor.results import attempt_of
from ..store.folder import Attempt, JobFolder
from ..store.trials import Trials, count_of
from .state import Dashboard, Given, NotFound


@dataclass(frozen=True)
class Subject:
    """A job or a sweep, with the index of a trial if the page is about one."""

    job: JobFolder
    trial: int | None

    @staticmethod
    def of(dashboard: Dashboard, given: Given) -> Subject:
        """Return the subject that a request names."""
        job, trial = dashboard.job(given), given.number("trial")
        if trial is not None and not (job.manifest.sweep and trial < count_of(job)):
            raise NotFound(f"{job.id} has no trial {trial}.")
        return Subject(job, trial)

    @property
    def is_sweep(self) -> bool:
        """Whether the subject is a whole sweep, and not a single job or trial."""
        return bool(self.job.manifest.sweep) and self.trial is None

    def stages(self) -> list[Attempt]:
        """Return a job's attempts or a trial's tries, including one that has yet to begin."""
        if self.trial is None:
            return list(dict.fromkeys([*self.job.attempts(), attempt_of(self.job)]))
        trials = Trials(self.job, self.job.current().number)
        latest = trials.latest(self.trial)
        return [trials.stage(self.trial, n) for n in range(latest.number + 1 if latest else 1)]

    def stage(self, number: int | None) -> Attempt:
        """Return the attempt or the try with this number, or the latest for None."""
        for stage in reversed(self.stages()):
            if number in (None, stage.number):
                return stage
        raise NotFound(f"{self.job.id} has no attempt {number}.")

    def logs(self, number: int | None) -> dict[str, Path]:
        """Return the paths of the logs, under the names that the page shows."""
        if self.is_sweep:
            launch = self.job.current()
            workers = {
                worker.path.name.replace("-", " "): worker.log for worker in launch.workers()
            }
            return workers | {"batch": launch.log}
        stage = self.stage(number)
        found = {f"rank {rank}": stage.log(rank) for rank in stage.logged_ranks() or [0]}
        if stage.setup_log.name in stage.names():
            found["setup"] = stage.setup_log
        return (
            found if self.trial is not None else found | {"batch": stage.path.parent / "batch.log"}
        )

    def folders(self, number: int | None) -> dict[str, Path]:
        """Return the folders of the outputs and of the checkpoints."""
        outputs = self.job.path / "output" if self.is_sweep else self.stage(number).output
        own = "" if self.trial is None else str(self.trial)
        return {"outputs": outputs, "checkpoints": self.job.checkpoints / own}
