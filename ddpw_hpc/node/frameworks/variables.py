"""The variables for libraries that need more than torchrun's to learn the job's shape."""

from __future__ import annotations

import os

from ...machine import slurm_job
from ...spec.environment import marked, without_outer_job
from ...spec.platform import Platform, device_type


def variables(platform: Platform, rank: int) -> dict[str, str]:
    """Return a rank's variables for Lightning, Accelerate and scripts that read Slurm's."""
    each = platform.n_procs_per_node
    nodes = platform.world_size // each
    # Lightning takes these as its Trainer's defaults. Without them, and without
    # ACCELERATE_USE_CPU for Accelerate, each rank on a CPU would train alone.
    defaults = {"PL_TRAINER_DEVICES": str(each), "PL_TRAINER_NUM_NODES": str(nodes)}
    if platform.world_size > 1 and device_type(platform) == "cpu":
        defaults |= {"PL_TRAINER_ACCELERATOR": "cpu", "ACCELERATE_USE_CPU": "true"}
    is_any_set = any(name in os.environ for name in defaults)  # Every trial comes this way.
    own = {*platform.env, *(without_outer_job(os.environ) if is_any_set else ())}
    values = marked(
        {name: value for name, value in defaults.items() if name not in own}, "TRAINING"
    )
    if platform.auto_resume:
        values["DDPW_AUTO_RESUME"] = "1"
    return values | slurm_job.as_task(rank, nodes, each)
