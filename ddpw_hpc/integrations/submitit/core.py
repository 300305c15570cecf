"""The names that programs reach as `submitit.core.utils.X` and `submitit.core.core.X`."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

from . import errors, helpers
from .paths import JobPaths

utils = SimpleNamespace(
    CommandFunction=helpers.CommandFunction,
    DelayedSubmission=helpers.DelayedSubmission,
    FailedJobError=errors.FailedJobError,
    FailedSubmissionError=errors.FailedSubmissionError,
    JobPaths=JobPaths,
    UncompletedJobError=errors.UncompletedJobError,
    environment_variables=helpers.environment_variables,
)


def __getattr__(name: str) -> Any:
    if name in ("core", "job_environment"):
        return sys.modules[__name__.rpartition(".")[0]]
    raise AttributeError(f"submitit.core.{name} is not supported by ddpw_hpc.")
