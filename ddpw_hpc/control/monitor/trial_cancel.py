"""Cancelling one trial of a sweep, while the others go on."""

from __future__ import annotations

import time

from ...lifecycle import sweep_ends
from ...lifecycle.markers import ABORT, CANCELLED
from ...machine.signals import pause_after
from ...spec.errors import DdpwError
from ...store import records
from ...store.folder import JobFolder
from ...store.schema import Try
from ...store.trials import Trials
from ...targets import target_of
from .status import status

_PATIENCE = 120.0


def cancel(job: JobFolder, trial: int) -> bool:
    """End a trial for good, and return False if it has ended in another way first.

    A trial that waits is claimed here, as a worker would claim it. One that runs is aborted.
    """
    if job.manifest.away:
        return _cancel_there(job, trial)
    launch, start, has_asked = job.current(), time.monotonic(), False
    trials = Trials(job, launch.number)
    while not status(job).end or has_asked:
        records.refresh(trials.stage(trial, 0).path.parent)
        last = trials.latest(trial)
        if last and last.end and (last.end.reason == "completed" or trials.has_failed(last)):
            return has_asked and last.end.reason == "cancelled"
        if launch.end():
            break
        if trials.is_due(last):
            claim = Try(last.number + 1 if last else 0, launch.number, "", time.time(), False)
            if trials.claim(trial, claim):
                trials.record(trial, sweep_ends.as_cancelled(claim))
                sweep_ends.settle(launch)
                if launch.end():  # Workers may still be in the queue.
                    target_of(job).stop(launch)
                return True
        elif last:
            records.make_folder((stage := trials.stage(trial, last.number)).path)
            stage.mark(CANCELLED)
            stage.mark(ABORT)
            has_asked = True
        if (waited := time.monotonic() - start) > _PATIENCE:
            raise DdpwError(f"Trial {trial} of sweep {job.id} has been told to end, but has not.")
        time.sleep(max(pause_after(waited), 0.1))
    return False


def _cancel_there(job: JobFolder, trial: int) -> bool:
    from ...targets.remote import mirrors, places

    if status(job).end:
        return False
    if not (owners := [p for p in job.places() if not p.part or trial < p.part.stop]):
        raise DdpwError(f"Sweep {job.id} has no target yet. `ddpw cancel {job.id}` ends all of it.")
    is_cancelled: bool = places.ask(job, owners[0], "cancel_trial", trial=trial)
    mirrors.forget(job.current())
    return is_cancelled
