"""The environment of one rank: all that torchrun sets, and our own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ...spec import tracking
from ...spec.packing import gpus_of_trial
from ...spec.platform import comm_backend, device_type
from ...spec.warning_signal import warning_signal
from ...store.folder import Attempt, JobFolder
from ..frameworks import variables


@dataclass(frozen=True)
class Master:
    """Where the ranks meet."""

    address: str
    port: int
    store: bool = False
    """Whether the first node's agent hosts the TCPStore. Otherwise rank 0 does."""


def checkpoint_dir(job: JobFolder, trial: int | None) -> Path:
    return job.checkpoints if trial is None else job.checkpoints / str(trial)


def for_rank(
    job: JobFolder, stage: Attempt, master: Master, rank: int, trial: int | None = None
) -> dict[str, str]:
    """Return the variables to add to one rank's environment."""
    platform = job.platform
    node, local_rank = divmod(rank, platform.n_procs_per_node)
    kind = device_type(platform)
    attempts = platform.retry.max_attempts if platform.retry else 1
    warns = warning_signal(platform)
    values = {
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "WORLD_SIZE": platform.world_size,
        "LOCAL_WORLD_SIZE": platform.n_procs_per_node,
        "GROUP_RANK": node,
        "NODE_RANK": node,
        "GROUP_WORLD_SIZE": platform.world_size // platform.n_procs_per_node,
        "ROLE_RANK": rank,
        "ROLE_NAME": "default",
        "ROLE_WORLD_SIZE": platform.world_size,
        "MASTER_ADDR": master.address,
        "MASTER_PORT": master.port,
        "TORCHELASTIC_RESTART_COUNT": stage.number,
        "TORCHELASTIC_MAX_RESTARTS": attempts - 1,
        # Lightning handles Slurm's warning signal only if this does not make it expect torchrun.
        "TORCHELASTIC_RUN_ID": None if warns and job.kind.in_scheduler else job.id,
        "TORCHELASTIC_USE_AGENT_STORE": master.store,
        "TORCHELASTIC_ERROR_FILE": stage.path / f"torchelastic-error-{rank}.json",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1),
        "DDPW_JOB_ID": job.id,
        "DDPW_JOB_DIR": job.path,
        "DDPW_ATTEMPT": stage.number,
        "DDPW_OUTPUT_DIR": stage.output,
        "DDPW_CHECKPOINT_DIR": checkpoint_dir(job, trial),
        "DDPW_ACCELERATOR": kind,
        "DDPW_DEVICE": f"cuda:{local_rank % gpus_of_trial(platform)}" if kind == "cuda" else kind,
        "DDPW_COMM_BACKEND": comm_backend(platform),
        "DDPW_TRIAL": trial,
        "DDPW_PDB": 1 if platform.pdb else None,
    }
    values |= variables.variables(platform, rank)
    if isinstance(platform.tracking, dict):
        values["WANDB_DIR"] = stage.output
        values |= tracking.variables(platform.tracking, job.id, job.manifest.name, rank, trial)
    return {name: str(value) for name, value in values.items() if value is not None}
