"""A target's own settings, and the names of the built-in targets."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

LOCAL, ALLOCATION, SLURM = "local", "allocation", "slurm"
REMOTE = "remote"
"""The name of the target that stands for any configured target that fits."""
HOST = "host"
"""The kind of a target that has no scheduler."""
CLOUD = "cloud"
"""The kind of rented boxes, and the target that takes the cheapest offer of any provider."""
HELD_SLURM, HELD_HERE = "held-slurm", "held-here"
"""The kinds of the runs in a held allocation, which is on Slurm or on one machine."""
BUILT_IN = (LOCAL, SLURM, ALLOCATION, REMOTE, CLOUD)


@dataclass(frozen=True)
class Site:
    """The part of a target's configuration that gives no defaults for Platform."""

    omit: list[str] = field(default_factory=list)
    """Directives that the site refuses, by long name."""
    srun_args: list[str] = field(default_factory=list)
    master_suffix: str | None = None
    """A suffix for the first node's name, at sites whose fast network has names of its own."""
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
    """The SSH alias, or `user@host`. None for a cluster whose commands are on this machine."""
    transport: str = "auto"
    labels: dict[str, str] = field(default_factory=dict)
    """The target's labels, which a Platform's `worker_labels` are matched against."""
    gpu_memory: dict[str, float] = field(default_factory=dict)
    """The GiB of one GPU, by Slurm's name for its type. Slurm itself does not know this."""
    gpu_vendor: str | None = None
    """`cuda` or `rocm`, for a cluster, because Slurm does not know who made its GPUs."""
    allow_keep_alive: bool = True
    """Whether idle GPUs may be held on this target, or while waiting for a job on it."""


def in_a_rank() -> bool:
    """Whether a job of ours, or torchrun, has started this process."""
    return "DDPW_JOB_ID" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
