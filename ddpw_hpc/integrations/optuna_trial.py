"""What a rank does for one trial of a search. Stored payloads name this module."""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from ..node.context import context
from ..spec.errors import DdpwError
from ..spec.messages import plural, say, warn
from ..store import records
from ..store.folder import Attempt, JobFolder
from ..store.schema import Findings
from . import optuna_study
from .optuna_ranks import Answers, Follower, Leader
from .optuna_study import INDEX


class _Study(optuna.Study):
    def stop(self) -> None:
        """Optuna would raise here, because there is no loop of its own to stop."""
        warn("study.stop() does not end a search. It runs all its trials, unless it is cancelled.")


@dataclass(frozen=True)
class Search:
    """The task of a search, which draws a trial from the study and calls the objective with it."""

    objective: Callable[[Any], Any]
    sampler: BaseSampler | None
    pruner: BasePruner | None

    def __call__(self, *ignored: object) -> Any:
        """Return the objective's value, or None if the trial was pruned."""
        with Answers.among_ranks() as answers:
            if context().global_rank == 0:
                return self._lead(answers)
            try:
                return self.objective(Follower(answers))
            except optuna.TrialPruned:
                return None

    def _lead(self, answers: Answers) -> Any:
        job = JobFolder(Path(os.environ["DDPW_JOB_DIR"]))
        if job.manifest.part:
            raise DdpwError(optuna_study.NEEDS_ONE_FOLDER)
        storage, stage = optuna_study.storage_of(job), Attempt(context().output_dir.parent, 0)
        optuna_study.tell_ended(optuna_study.of(job, storage), job.current())
        due, sampler = _saved_sampler(job) or (0, self.sampler)
        study = _Study(job.id, storage, sampler, self.pruner)
        number, is_new = _own_trial(study, int(os.environ["DDPW_TRIAL"]))
        # Every worker starts from the same sampler, and only one may draw what that would draw.
        if not is_new or number != due:
            study.sampler.reseed_rng()
        identity = storage.get_trial_id_from_study_id_trial_number(
            storage.get_study_id_from_name(job.id), number
        )
        trial = Leader(study, identity, answers, lambda now: stage.write("search", Findings(now)))
        try:
            value = self.objective(trial)
            values, state = _checked(value, len(study.directions)), TrialState.COMPLETE
        except optuna.TrialPruned as pruned:
            say(f"the trial was pruned. {pruned}")
            value, values, state = None, None, TrialState.PRUNED
        study.sampler.after_trial(study, storage.get_trial(identity), state, values)
        if self.sampler:
            with records.replacing(_sampler_file(job)) as file:
                cloudpickle.dump((number + 1, study.sampler), file)
        stage.write("search", Findings(trial.shown(), values or [], pruned=values is None))
        return value


def _sampler_file(job: JobFolder) -> Path:
    return job.checkpoints / "sampler.pkl"


def _saved_sampler(job: JobFolder) -> tuple[int, BaseSampler] | None:
    """Return the sampler as a trial has left it, after the number of the trial that follows that.

    With it, a seeded search of one trial at a time draws what `study.optimize` would.
    """
    path = _sampler_file(job)
    is_there = path.name in records.names_in(path.parent, fresh=True)
    return pickle.loads(records.read_bytes(path)) if is_there else None


def _own_trial(study: optuna.Study, index: int) -> tuple[int, bool]:
    """Return the study's number for one of the sweep's trials, and whether that was just drawn.

    A later try goes on with the trial of the first. If that has failed, it gets a copy.
    """

    def own() -> list[optuna.trial.FrozenTrial]:
        return [
            one for one in study.get_trials(deepcopy=False) if one.user_attrs.get(INDEX) == index
        ]

    if not (earlier := own()):
        (trial := study.ask()).set_user_attr(INDEX, index)
        return trial.number, True
    if (last := earlier[-1]).state is not TrialState.RUNNING:
        copy = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=last.params,
            distributions=last.distributions,
            user_attrs=last.user_attrs,
            system_attrs=last.system_attrs,
        )
        study.add_trial(copy)
    return own()[-1].number, False


def _checked(value: Any, count: int) -> list[float]:
    """Return the objective's values, or raise where Optuna would fail the trial."""
    try:
        values = [float(one) for one in (value if isinstance(value, Sequence) else [value])]
    except (TypeError, ValueError):
        values = []
    if len(values) != count or any(map(math.isnan, values)):
        raise DdpwError(f"The objective returned {value!r:.200}, not {plural(count, 'number')}.")
    return values
