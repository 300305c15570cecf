"""Optuna searches that run as sweeps, with no driver and no database."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import optuna

from ..api.task import CallError, Task, checked_platform
from ..control.bundle.sweep_spec import SweepSpec, bounded
from ..control.monitor import downloads, status
from ..control.submit import extension, job_request, submission
from ..control.sweep import Sweep
from ..spec import checks
from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec
from ..spec.platform import Platform
from ..store.changes import METRICS
from ..store.folder import JobFolder
from . import optuna_study
from .optuna_trial import Search

__all__ = ["extend", "study", "submit"]


def submit(
    objective: Callable[[optuna.Trial], Any],
    platform: Platform,
    *,
    n_trials: int,
    parallelism: int | None = None,
    direction: str | Sequence[str] = "minimize",
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
) -> Sweep:
    """Start a search of `n_trials` trials, each with `platform`'s resources, and return at once.

    `direction` is a list if the objective returns several values.
    """
    platform = checked_platform(platform)
    if isinstance(objective, Task) or not callable(objective):
        raise CallError(f"The objective must be a plain function of a trial, not {objective!r}.")
    for name, given, kind in (
        ("sampler", sampler, optuna.samplers.BaseSampler),
        ("pruner", pruner, optuna.pruners.BasePruner),
    ):
        if not isinstance(given, kind | None):
            raise DdpwError(
                f"{name} must be an instance of one of Optuna's {name}s, not {given!r}."
            )
    has_ranks = platform.world_size > 1
    if has_ranks and (platform.ipc_groups is None or platform.engine == "ray"):
        raise PlatformError(
            "The ranks of a search's trial agree on its parameters through their process group, "
            "so it cannot use ipc_groups=None or Ray."
        )
    name = JobSpec(platform, "remote", objective).name
    own = platform.replace(name=name, preload=[*platform.preload, "optuna"])
    spec = JobSpec(own, "wrapper" if has_ranks else "remote", Search(objective, sampler, pruner))
    trials = SweepSpec(_calls(n_trials), parallelism, directions=_directions(direction))
    request = job_request.check(spec, trials)
    if len(request.places or ()) > 1 or (request.kind.rented and (request.parallelism or 1) > 1):
        raise DdpwError(optuna_study.NEEDS_ONE_FOLDER)
    return Sweep(submission.carry_out(request))


def _calls(n_trials: int) -> list[Any]:
    return [((), {}) for _ in bounded(range(checks.whole(1)("n_trials", n_trials)))]


def _directions(direction: object) -> tuple[str, ...]:
    given = direction if isinstance(direction, list | tuple) else [direction]
    names = tuple(str(getattr(one, "name", one)).lower() for one in given)
    if not names or {*names} - {"minimize", "maximize"}:
        raise DdpwError(
            f"direction must be 'minimize', 'maximize' or a list of those, not {direction!r}."
        )
    return names


def _folder_of(sweep: Sweep) -> JobFolder:
    if not isinstance(sweep, Sweep):
        raise DdpwError(f"A Sweep is needed here, such as Sweep.load(ID), not {sweep!r}.")
    if not (plan := sweep._folder.manifest.sweep) or not plan.directions:
        raise DdpwError(f"Sweep {sweep.id} is not a search. Start one with optuna.submit.")
    return sweep._folder


def extend(sweep: Sweep, n_trials: int) -> Sweep:
    """Give a search `n_trials` more trials, whether it runs or has ended, and return it at once."""
    extension.extend(_folder_of(sweep), _calls(n_trials))
    return sweep


def study(sweep: Sweep) -> optuna.Study:
    """Return a search's study as it is now, without waiting. Behind SSH, it is a copy."""
    job = _folder_of(sweep)
    launch = job.current()
    has_ended = bool(status.of_launch(launch).end)
    downloads.bring(job, METRICS)
    found = optuna_study.copy_of(job) if job.manifest.away else optuna_study.of(job)
    optuna_study.tell_ended(found, launch, has_ended=has_ended and launch == job.current())
    return found
