"""What runs in a rank: the user's function, in the surroundings that submitit would give it."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from submitit.core.utils import JobPaths

from ...lifecycle.failures import is_clean_exit
from ...node.rank import checkpoint_method
from ...spec.environment import TORCHRUN_VARIABLES
from ...spec.messages import warn
from ...store.folder import JobFolder
from .. import submitit_environment

OTHER_FUNCTION = "ddpw_function"
"""The keyword that holds a job's function, if that is not the first one of its array."""
# The copier outlives its shell, so the task never finds it among its own children.
_COPY = 'trap "" TERM INT HUP USR1 USR2; exec 3<&0; tee -a -- "$0" <&3 3<&- &'


@dataclass(frozen=True)
class Settings:
    """What an executor tells its tasks."""

    cluster: str
    folder: str
    max_num_timeout: int
    stderr_to_stdout: bool = False
    gpus_per_task: int = 0


class Task(functools.partial[Any]):
    """The user's function, with an executor's settings. Stored payloads name this class.

    It is a partial, so that the job is named, and its code is found, by the function inside.
    """

    settings: Settings

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = kwargs.pop(OTHER_FUNCTION, self.func)
        job, settings = JobFolder(Path(os.environ["DDPW_JOB_DIR"])), self.settings
        trial = int(os.environ["DDPW_TRIAL"]) if "DDPW_TRIAL" in os.environ else None
        continuation = checkpoint_method.Continuation(job, trial, settings.max_num_timeout)
        paths = JobPaths(
            settings.folder, submitit_environment.job_id(job, trial), int(os.environ["RANK"])
        )
        _set_variables(job, paths, settings)
        if not job.platform.secrets:  # Only the agent can mask them.
            _copy_output(paths, settings.stderr_to_stdout)
        number = signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]
        try:
            return continuation.run(function, args, kwargs, number=number)
        except SystemExit as error:
            if is_clean_exit(error):
                raise SystemExit("the task called sys.exit(), so it has no result.") from error
            raise


def _set_variables(job: JobFolder, paths: JobPaths, settings: Settings) -> None:
    """Describe the task as submitit does, and take away what would make libraries form a group."""
    local_rank = int(os.environ["LOCAL_RANK"])
    for_training = os.environ.pop("DDPW_SET_FOR_TRAINING", "").split()
    submitit_environment.describe(settings.cluster, settings.folder, str(paths.job_id))
    for name in (*TORCHRUN_VARIABLES, *for_training):
        os.environ.pop(name, None)
    if each := settings.gpus_per_task:
        every = ",".join(map(str, range(job.platform.n_gpus_per_node)))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible[local_rank * each :][:each])


def _copy_output(paths: JobPaths, merged: bool) -> None:
    """Copy this process's two streams to files of their own, besides the rank's log."""
    try:
        paths.folder.mkdir(parents=True, exist_ok=True)
        for descriptor, path in [(1, paths.stdout), (2, paths.stderr)][: 2 - merged]:
            path.touch()
            (sys.stdout if descriptor == 1 else sys.stderr).flush()
            reader, writer = os.pipe()
            subprocess.run(["sh", "-c", _COPY, path], stdin=reader, stdout=descriptor, check=True)
            os.dup2(writer, descriptor)
            os.close(reader)
            os.close(writer)
    except OSError as error:
        warn(f"the task's output is not copied to {paths.folder}: {error}. `ddpw logs` shows it.")
        return
    if merged:
        os.dup2(1, 2)
