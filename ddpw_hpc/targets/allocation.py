"""The nodes that this process's own Slurm job holds, from salloc or from the user's sbatch."""

from __future__ import annotations

import os
import re
from typing import Any

from ..spec.device import Device
from ..spec.environment import without_outer_job
from ..spec.errors import UnschedulableError
from ..spec.messages import plural
from ..spec.platform import Platform, device_type, given_fields
from ..spec.site import ALLOCATION
from ..store.folder import Launch
from . import scripts
from .local import Local
from .slurm import script

# What describes the user's own tasks, and would be taken as a request for ours.
_PER_TASK = re.compile(
    r"SRUN_.*|SLURM_(NTASKS.*|NPROCS|CPUS_PER_(TASK|GPU)|TRES_PER_TASK|GPUS|GPUS_PER_TASK|CPU_BIND.*"
    r"|DISTRIBUTION|STEP.*|PTY_.*|EXPORT_ENV)"
)


def _nodes() -> int:
    return int(os.environ.get("SLURM_JOB_NUM_NODES", 1))


def _gpus() -> int | None:
    """On each node. None where Slurm's variables do not say."""
    for name, share in (
        ("SLURM_GPUS_ON_NODE", 1),
        ("SLURM_GPUS_PER_NODE", 1),
        ("SLURM_GPUS", _nodes()),
    ):
        if count := re.search(r"[0-9]+$", os.environ.get(name, "")):
            return int(count[0]) // share
    return None


def _cpus() -> int:
    """On the node that has fewest. The variable reads like `8(x2),4`."""
    counts = re.findall(r"(?:^|,)([0-9]+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", "1"))
    return min(map(int, counts), default=1)


def filled(platform: Platform) -> Platform:
    """What is unset is all that is held."""
    given = given_fields(platform)
    held: dict[str, Any] = {"n_nodes": _nodes(), "n_cpus_per_node": _cpus()}
    if _gpus() and given.get("device") is not Device.CPU and platform.accelerator != "cpu":
        held["n_gpus_per_node"] = _gpus()
    return platform.replace(**{name: value for name, value in held.items() if name not in given})


class Allocation(Local):
    """As on this machine, a supervisor stands in for the queue; but it starts agents with srun."""

    def check(self, platform: Platform) -> None:
        if "SLURM_JOB_ID" not in os.environ:
            reason = (
                "this process is not in a Slurm job. Run it under salloc or sbatch, or use "
                "target='slurm'."
            )
            raise UnschedulableError({ALLOCATION: reason})
        for field, noun, held in (
            ("n_nodes", "node", _nodes()),
            ("n_cpus_per_node", "CPU", _cpus()),
            ("n_gpus_per_node", "GPU", _gpus()),
        ):
            if held is not None and (wanted := getattr(platform, field) or 0) > held:
                reason = (
                    f"{field} asks for {plural(wanted, noun)}, and Slurm job "
                    f"{os.environ['SLURM_JOB_ID']} holds {held}. Try {field}={held}, or "
                    "target='slurm' for a new job."
                )
                raise UnschedulableError({ALLOCATION: reason})

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        """Our steps overlap, so trials side by side would share GPUs."""
        return 1 if device_type(platform) == "cuda" else wanted or 1

    def write_script(self, launch: Launch) -> None:
        cpus = launch.job.platform.n_cpus_per_node
        scripts.save(launch, script.render_step(launch, cpus))

    def environment(self) -> dict[str, str]:
        return {
            k: v for k, v in without_outer_job(os.environ).items() if not _PER_TASK.fullmatch(k)
        }
