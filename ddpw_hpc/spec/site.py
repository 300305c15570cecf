"""Site: what a target says beyond defaults for Platform."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

LOCAL, ALLOCATION, SLURM = "local", "allocation", "slurm"
REMOTE = "remote"
"""As a target: any configured one that fits."""
HOST = "host"
"""The kind of a target that has no scheduler."""
CLOUD = "cloud"
"""As a target: the cheapest offer of any provider. As a kind: that of a job on rented boxes."""
BUILT_IN = (LOCAL, SLURM, ALLOCATION, REMOTE, CLOUD)


@dataclass(frozen=True)
class Site:
    omit: list[str] = field(default_factory=list)
    """Directives that the site refuses, by long name."""
    srun_args: list[str] = field(default_factory=list)
    master_suffix: str | None = None
    """Added to the first node's name, where the fast network has names of its own."""
    master_interface: str | None = None
    """The network interface whose address the ranks meet at."""
    job_root: str | None = None
    """Where jobs and snapshots are kept instead of `$DDPW_HOME`."""
    poll_interval: float = 0
    """The least number of seconds between one process's queries to Slurm."""
    allow_preemptible: bool = False
    """Whether `partition="auto"` may choose a preemptible partition."""
    kind: str = SLURM
    """`slurm`, or `host` for a machine without a scheduler."""
    host: str | None = None
    """Its SSH alias, or `user@host`. None for a cluster whose commands are on this machine."""
    transport: str = "auto"
    labels: dict[str, str] = field(default_factory=dict)
    """What `worker_labels` is matched against."""
    gpu_memory: dict[str, float] = field(default_factory=dict)
    """GiB of one device, by Slurm's name for its type. Slurm itself does not know."""
    gpu_vendor: str | None = None
    """`cuda` or `rocm`, for a cluster. Slurm does not know that either."""
    allow_keep_alive: bool = True
    """Whether idle GPUs may be held there, or while waiting for a job there."""


def in_a_rank() -> bool:
    """Whether a job of ours, or torchrun, has started this process."""
    return "DDPW_JOB_ID" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
