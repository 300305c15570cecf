"""Workers that run several trials at once, each in a lane of its own.

The user describes one trial. The Platform that is stored and submitted describes a whole worker,
except that its number of ranks stays that of a trial.
"""

from __future__ import annotations

from typing import Any

from .errors import PlatformError
from .platform import Platform

FIELDS = ("trials_per_gpu", "trials_per_node")


def lanes(platform: Platform) -> int:
    """Return how many trials a worker can run at once."""
    return platform.trials_per_gpu * platform.trials_per_node


def gpus_of_trial(worker: Platform) -> int:
    return worker.n_gpus_per_node // worker.trials_per_node


def obstacle(platform: Platform) -> str | None:
    """Return the setting that keeps such trials from sharing a worker, if there is one."""
    found = {
        "n_nodes": platform.n_nodes > 1,
        "engine='ray'": platform.engine == "ray",
        "bind_cpus": platform.bind_cpus,
        "master_port": platform.master_port,
    }
    return next((name for name, applies in found.items() if applies), None)


def for_worker(trial: Platform) -> Platform:
    """Return the Platform of a worker, given that of one trial."""
    if (count := lanes(trial)) == 1:
        return trial
    if name := obstacle(trial):
        what = "Trials with several nodes" if name == "n_nodes" else f"Trials with {name}"
        raise PlatformError(f"{what} cannot share a worker. Leave out {' and '.join(FIELDS)}.")
    if trial.trials_per_gpu > 1 and not trial.n_gpus_per_node:
        raise PlatformError(
            "trials_per_gpu needs a GPU. Add n_gpus_per_node=1, or use trials_per_node on CPUs."
        )
    whole: dict[str, Any] = {
        "n_procs_per_node": trial.n_procs_per_node,
        "n_gpus_per_node": trial.n_gpus_per_node * trial.trials_per_node,
        "n_cpus_per_node": trial.n_cpus_per_node and trial.n_cpus_per_node * count,
        "mem_per_node": trial.mem_per_node and trial.mem_per_node * count,
    }
    return trial.replace(**whole)
