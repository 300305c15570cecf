"""The Hydra launchers `ddpw` and `ddpw_slurm`.

Every Hydra program imports this module, so it loads ddpw_hpc only once a launcher is in use.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

_UNSET = (
    *("profile", "parallelism", "cpus_per_task", "gpus_per_node", "mem_gb", "partition", "qos"),
    *("comment", "constraint", "exclude", "gres", "cpus_per_gpu", "gpus_per_task", "mem_per_gpu"),
    *("mem_per_cpu", "account", "setup"),
)
# A key points at its default, so that a value which the user chose can be told from it. Only such
# a value wins over a profile.
_FALLBACK = {
    "name": "${hydra.job.name}",
    "timeout_min": 60,
    "nodes": 1,
    "tasks_per_node": 1,
    "signal_delay_s": 120,
    "array_parallelism": 256,
    "submitit_folder": "${hydra.sweep.dir}/.submitit/%j",
}


class DdpwLauncher(Launcher):
    """Runs each batch of a multirun as a sweep of ddpw_hpc."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from ddpw_hpc.integrations.hydra import Multirun

        self._multirun = Multirun(self._settings, hydra_context, task_function, config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self._multirun.launch(job_overrides, initial_job_idx)


def _register(name: str, target: str) -> None:
    fallback = {"target": target, **_FALLBACK}
    keys = {
        "_target_": f"{__name__}.DdpwLauncher",
        "detach": False,
        "pack": True,
        **{key: f"${{.fallback.{key}}}" for key in fallback},
        **dict.fromkeys(_UNSET),
        "max_num_timeout": 0,
        "stderr_to_stdout": False,
        "additional_parameters": {},
        "fallback": fallback,
    }
    # The node is open, so Platform's fields need no plus sign. The launcher refuses unknown keys.
    node = DictConfig(keys, flags={"struct": False})
    ConfigStore.instance().store(name, node, group="hydra/launcher", provider="ddpw_hpc")


_register("ddpw", "local")
_register("ddpw_slurm", "slurm")
