"""A search's study, which lives in a journal in the sweep's folder.

A rank never tells the study that its trial has ended, because it cannot know: the try may count as
preempted, or be repeated. Whoever opens the study next tells it what the sweep's records say.
"""

from __future__ import annotations

from contextlib import suppress

import optuna
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ..store import records
from ..store.folder import JOURNAL, JobFolder, Launch
from ..store.trials import Trials

INDEX = "ddpw_trial"
"""The user attribute in which a study's trial has its index in the sweep."""
NEEDS_ONE_FOLDER = (
    "The workers of a search share its study through the sweep's folder, so they cannot be on "
    "several plain hosts or rented boxes. Name one host or a cluster, or lower the parallelism."
)


def storage_of(job: JobFolder) -> JournalStorage:
    path = job.path / JOURNAL
    records.make_folder(path.parent)
    # The lock's name begins with a dot, which keeps it out of mirrors.
    lock = JournalFileOpenLock(str(path.with_name(f".{path.name}")))
    return JournalStorage(JournalFileBackend(str(path), lock))


def _directions(job: JobFolder) -> list[StudyDirection]:
    plan = job.manifest.sweep
    return [StudyDirection[name.upper()] for name in (plan.directions if plan else ())]


def of(job: JobFolder, storage: JournalStorage | None = None) -> optuna.Study:
    """Open a search's study, and create it if nobody has."""
    storage = storage or storage_of(job)
    try:
        return optuna.load_study(study_name=job.id, storage=storage)
    except KeyError:
        return optuna.create_study(
            study_name=job.id, storage=storage, directions=_directions(job), load_if_exists=True
        )


def copy_of(job: JobFolder) -> optuna.Study:
    """Return a search's study in memory, for a mirror, to whose journal nothing may write."""
    memory = InMemoryStorage()
    with suppress(KeyError):  # No trial has begun.
        optuna.copy_study(from_study_name=job.id, from_storage=storage_of(job), to_storage=memory)
        return optuna.load_study(study_name=job.id, storage=memory)
    return optuna.create_study(study_name=job.id, storage=memory, directions=_directions(job))


def running(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.RUNNING])


def tell_ended(study: optuna.Study, launch: Launch, *, has_ended: bool = False) -> None:
    """Tell the study of each trial that has ended in the sweep, and that it takes for running.

    If the whole sweep `has_ended`, a trial that was cut off counts as failed.
    """
    trials = Trials(launch.job, launch.number)
    for trial in running(study):
        index = trial.user_attrs.get(INDEX)
        last = None if index is None else trials.latest(index)
        state, values = TrialState.FAIL, None
        if index is not None and last and last.end and last.end.reason == "completed":
            stage = trials.stage(index, last.number).listed(fresh=True)
            if not (found := stage.findings()) or not (found.pruned or found.values):
                continue  # The file system does not show the end here yet.
            state = TrialState.PRUNED if found.pruned else TrialState.COMPLETE
            values = found.values or None
        elif not has_ended and not trials.has_failed(last):
            continue
        with suppress(optuna.exceptions.UpdateFinishedTrialError):  # Another worker was first.
            study.tell(trial.number, values, state, skip_if_finished=True)
