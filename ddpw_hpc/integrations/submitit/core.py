"""The names that programs reach as `submitit.core.utils.X` and `submitit.core.core.X`."""

from __future__ import annotations

import sys
from typing import Any

from submitit.core import job_environment, utils

__all__ = ["job_environment", "utils"]


def __getattr__(name: str) -> Any:
    if name == "core":
        return sys.modules[__name__.rpartition(".")[0]]
    raise AttributeError(f"submitit.core.{name} is not supported by ddpw_hpc.")
