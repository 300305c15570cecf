"""Giving a trial what an app may expect from having run under Hydra's submitit launcher."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..node.common.import_hooks import when_imported
from ..spec.environment import TORCHRUN_VARIABLES
from ..store.folder import JobFolder
from . import submitit_environment


def enter(job: JobFolder, job_id: str, folder: str) -> None:
    """Set the variables that submitit's `JobEnvironment` reads, where they can be right."""
    on_slurm = job.kind.queued
    if on_slurm or job.platform.n_nodes == 1:
        submitit_environment.describe("slurm" if on_slurm else "local", folder, job_id)
        when_imported("submitit.helpers", _make_way)


def _make_way(helpers: Any) -> None:
    """Let `TorchDistributedEnvironment` set torchrun's variables, as it refuses to replace ours."""
    if kind := getattr(helpers, "TorchDistributedEnvironment", None):
        original = kind.__init__

        @functools.wraps(original)
        def first_init(*args: Any, **kwargs: Any) -> None:
            for name in TORCHRUN_VARIABLES:
                os.environ.pop(name, None)
            kind.__init__ = original
            original(*args, **kwargs)

        kind.__init__ = first_init
