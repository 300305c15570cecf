"""Showing a rank's world to libraries that do not take it from torchrun's variables alone."""

from __future__ import annotations

import os

from ...spec.environment import marked, without_outer_job
from ...spec.platform import Platform, device_type


def variables(platform: Platform, rank: int) -> dict[str, str]:
    each = platform.n_procs_per_node
    nodes = platform.world_size // each
    # Lightning takes these as its Trainer's defaults. Without them, and without the last, each
    # rank on a CPU would train alone.
    defaults = {"PL_TRAINER_DEVICES": str(each), "PL_TRAINER_NUM_NODES": str(nodes)}
    if platform.world_size > 1 and device_type(platform) == "cpu":
        defaults |= {"PL_TRAINER_ACCELERATOR": "cpu", "ACCELERATE_USE_CPU": "true"}
    own = without_outer_job(os.environ).keys() | platform.env.keys()
    values = marked(
        {name: value for name, value in defaults.items() if name not in own}, "TRAINING"
    )
    if "SLURM_PROCID" in os.environ:
        # Slurm's one task on each node is our guard. Scripts expect one for each rank. The
        # SLURM_JOB_* and SLURM_STEP_* variables, which our own code reads, stay true.
        as_tasks = {
            "SLURM_NTASKS": platform.world_size,
            "SLURM_NPROCS": platform.world_size,
            "SLURM_NTASKS_PER_NODE": each,
            "SLURM_NNODES": nodes,
            "SLURM_PROCID": rank,
            "SLURM_NODEID": rank // each,
            "SLURM_LOCALID": rank % each,
        }
        values |= {name: str(value) for name, value in as_tasks.items()}
    return values
