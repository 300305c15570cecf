"""The nodes that this process's own Slurm job holds, from salloc or from the user's sbatch."""

from __future__ import annotations

from typing import Any

from ..machine import slurm_job
from ..spec.device import Device
from ..spec.errors import UnschedulableError
from ..spec.messages import plural
from ..spec.platform import Platform, device_type, given_fields
from ..spec.site import ALLOCATION
from ..store.folder import Launch
from . import scripts
from .local import Local
from .slurm import script


def filled(platform: Platform) -> Platform:
    """Return the platform with its unset node, CPU and GPU counts taken from the allocation."""
    given = given_fields(platform)
    held: dict[str, Any] = {
        "n_nodes": slurm_job.held_nodes(),
        "n_cpus_per_node": slurm_job.held_cpus(),
    }
    if (
        slurm_job.held_gpus()
        and given.get("device") is not Device.CPU
        and platform.accelerator != "cpu"
    ):
        held["n_gpus_per_node"] = slurm_job.held_gpus()
    return platform.replace(**{name: value for name, value in held.items() if name not in given})


class Allocation(Local):
    """The target for this process's own allocation.

    A supervisor runs the job, as it does on this machine, but it starts the agents with srun.
    """

    def check(self, platform: Platform) -> None:
        if not slurm_job.job_id():
            reason = (
                "this process is not in a Slurm job. Run it under salloc or sbatch, or use "
                "target='slurm'."
            )
            raise UnschedulableError({ALLOCATION: reason})
        for field, noun, held in (
            ("n_nodes", "node", slurm_job.held_nodes()),
            ("n_cpus_per_node", "CPU", slurm_job.held_cpus()),
            ("n_gpus_per_node", "GPU", slurm_job.held_gpus()),
        ):
            if held is not None and (wanted := getattr(platform, field) or 0) > held:
                reason = (
                    f"{field} asks for {plural(wanted, noun)}, and Slurm job "
                    f"{slurm_job.job_id()} holds {held}. Try {field}={held}, or "
                    "target='slurm' for a new job."
                )
                raise UnschedulableError({ALLOCATION: reason})

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        """Return 1 on GPUs, and otherwise `wanted` or 1.

        Our job steps overlap, so trials that ran side by side would share GPUs.
        """
        return 1 if device_type(platform) == "cuda" else wanted or 1

    def write_script(self, launch: Launch) -> None:
        cpus = launch.job.platform.n_cpus_per_node
        scripts.save(launch, script.render_step(launch, cpus))

    def environment(self) -> dict[str, str]:
        return slurm_job.without_task_shape(super().environment())
