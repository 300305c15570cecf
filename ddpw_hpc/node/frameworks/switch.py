"""Whether a Trainer is to resume by itself, and the passing on of its metrics if so."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...spec.errors import ArgumentTypeError, DdpwError
from ..context import context


class Switch:
    """The base of the callbacks that do for one Trainer what `auto_resume` does for a job."""

    _is_heeded = False

    def _check_heeded(self, advice: str) -> None:
        if "DDPW_JOB_ID" in os.environ and not self._is_heeded:
            raise DdpwError(f"The AutoResume callback would have no effect here. {advice}")


class LightningSwitch(Switch):
    """The Switch for either of Lightning's two packages."""

    def on_fit_start(self, trainer: object, pl_module: object) -> None:
        self._check_heeded("Pass it to Trainer(callbacks=...), not through configure_callbacks().")


def is_on(callbacks: Iterable[object]) -> bool:
    """Whether this is a job, and it sets `auto_resume` or a Switch is among the callbacks."""
    asked = "DDPW_AUTO_RESUME" in os.environ or any(isinstance(c, Switch) for c in callbacks)
    return asked and "DDPW_JOB_ID" in os.environ


def heed(callbacks: Iterable[object]) -> None:
    """Tell the Switches among the callbacks that their Trainer is being looked after."""
    for callback in callbacks:
        if isinstance(callback, Switch):
            callback._is_heeded = True


def record(step: int, metrics: Mapping[str, Any]) -> None:
    """On rank 0, log those of a framework's metrics that are single numbers."""
    job = context()
    values = {str(name): value for name, value in metrics.items() if name != "step"}
    if job.global_rank or not values:
        return
    try:
        job.log(step, **values)
    except ArgumentTypeError:
        for name, value in values.items():
            with suppress(ArgumentTypeError):
                job.log(step, **{name: value})
