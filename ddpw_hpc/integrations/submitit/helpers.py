"""What programs reach as `submitit.helpers.X`: submitit's own helpers, of which two are adapted."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from submitit import helpers
from submitit.core.utils import CommandFunction, DelayedSubmission
from submitit.helpers import (
    Checkpointable,
    FunctionSequence,
    RsyncSnapshot,
    clean_env,
    monitor_jobs,
)

if TYPE_CHECKING:
    from .jobs import Job, R

__all__ = [
    "Checkpointable",
    "CommandFunction",
    "DelayedSubmission",
    "FunctionSequence",
    "RsyncSnapshot",
    "TorchDistributedEnvironment",
    "as_completed",
    "clean_env",
    "monitor_jobs",
]


def as_completed(
    jobs: Iterable[Job[R]], timeout: float | None = None, poll_frequency: float = 10
) -> Iterator[Job[R]]:
    """Yield each job as it ends. After `timeout` seconds, raise a TimeoutError.

    The pause between looks starts short, and grows to `poll_frequency` seconds.
    """
    waiting, start = list(jobs), time.monotonic()
    while True:
        looked_at, waiting = waiting, []
        for job in looked_at:
            if job.done():
                yield job
            else:
                waiting.append(job)
        if not waiting:
            return
        waited = time.monotonic() - start
        if timeout is not None and waited > timeout:
            raise TimeoutError(f"After {timeout} s, {len(waiting)} of the jobs have not ended.")
        time.sleep(min(max(waited / 8, 0.1), poll_frequency))


class TorchDistributedEnvironment(helpers.TorchDistributedEnvironment):
    """The values from which torch.distributed forms a group of this job's tasks."""

    def export(
        self, set_cuda_visible_devices: bool = True, overwrite: bool = False
    ) -> TorchDistributedEnvironment:
        """Set torch's variables. By default, also hide all of the job's GPUs but this task's.

        submitit takes the GPU whose number is the local rank, which may be another job's.
        """
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        super().export(set_cuda_visible_devices, overwrite)
        if set_cuda_visible_devices and visible is not None:
            gpus = visible.split(",")
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[self.local_rank % len(gpus)]
        return self


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(helpers, name)
