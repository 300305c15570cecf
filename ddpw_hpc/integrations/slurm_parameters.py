"""Translating submitit's parameters, which Hydra's submitit launcher shares, to Platform fields."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..control.config.sbatch import resources
from ..spec import checks
from ..spec.errors import PlatformError, did_you_mean
from ..spec.retry import DEFAULT_REASONS, Retry
from ..spec.units import parse_seconds

GENERAL = {
    "name": "job_name",
    "timeout_min": "time",
    "mem_gb": "mem",
    "nodes": "nodes",
    "cpus_per_task": "cpus_per_task",
    "gpus_per_node": "gpus_per_node",
    "tasks_per_node": "ntasks_per_node",
    "stderr_to_stdout": "stderr_to_stdout",
}
"""The keys that every executor takes, each with the Slurm key that means the same."""
_SBATCH_KEYS = (
    *("job_name", "time", "nodes", "ntasks_per_node", "cpus_per_task", "cpus_per_gpu"),
    *("gpus_per_node", "gpus_per_task", "gres", "mem", "mem_per_cpu", "mem_per_gpu"),
    *("partition", "qos", "account", "constraint", "comment", "exclude", "nodelist"),
    *("dependency", "exclusive", "mail_type", "mail_user", "wckey"),
)
SLURM_KEYS = (
    *_SBATCH_KEYS,
    *("num_gpus", "setup", "teardown", "signal_delay_s", "array_parallelism"),
    *("stderr_to_stdout", "additional_parameters", "srun_args", "use_srun"),
)
KEYS = frozenset({*GENERAL, *SLURM_KEYS, "max_num_timeout", "python", "submitit_folder"})
"""Every key that `translate` knows, without the prefix `slurm_`."""
_UNSUPPORTED = {
    "teardown": "Run those commands at the end of the task, or in a template of your own.",
    "srun_args": "Set srun_args for the target in ddpw's configuration.",
}
_DEFAULT_PARALLELISM = 256


class Translation(NamedTuple):
    fields: dict[str, Any]
    """Platform's fields. They name no target, and hold only what the parameters ask for."""
    parallelism: int
    """The most trials of a sweep that may run at once."""


def translate(parameters: Mapping[str, Any], *, time_the_task: bool = False) -> Translation:
    """Return what submitit's parameters ask for, or raise a PlatformError that names the key.

    A key may have the prefix `slurm_`. A Slurm key wins over the general key that means the same,
    and None means unset. The caller adds its own defaults, such as that of the time limit.

    The time limit becomes `timeout_min`, which limits an allocation. With `time_the_task` it
    becomes `timeout_seconds`, which is right for a packed sweep and for a target without Slurm.
    `max_num_timeout` is exact for the trials of a sweep, where preemptions use up no attempt.
    `submitit_folder` and `stderr_to_stdout` have no field, since each rank has a single log.
    """
    given = as_slurm_keys(parameters)
    for key, advice in _UNSUPPORTED.items():
        if given.get(key):
            raise PlatformError(f"submitit's {key} is not supported. {advice}")
    options, notes = _sbatch_options(given), list[str]()
    held = resources.read(options, notes)
    if notes:
        raise PlatformError(f"submitit's parameters cannot keep their meaning here: {notes[0]}")
    fields = held.fields | {"n_nodes": held.nodes, "n_procs_per_node": held.tasks}
    fields["n_cpus_per_node"] = held.task_cpus and held.task_cpus * held.tasks
    if not given.get("use_srun", True) and held.nodes * held.tasks > 1:
        raise PlatformError(
            "submitit's use_srun=False is not supported with several nodes or tasks, because "
            "ddpw calls the function in each of them. Leave it out."
        )
    if time_the_task and fields.pop("timeout_min"):
        fields["timeout_seconds"] = parse_seconds(str(options["time"]))
    if timeouts := checks.whole(0)("max_num_timeout", given.get("max_num_timeout", 0)):
        fields["retry"] = Retry(timeouts + 1, (*DEFAULT_REASONS, "timeout"))
    if "signal_delay_s" in given:
        fields["stop_notice"] = max(checks.whole(0)("signal_delay_s", given["signal_delay_s"]), 1)
    if "python" in given:
        fields["interpreter"] = _interpreter(given["python"])
    fields["setup"] = checks.shell_lines("setup", given.get("setup", [])) or None
    at_once = given.get("array_parallelism", _DEFAULT_PARALLELISM)
    return Translation(
        {name: value for name, value in fields.items() if value is not None},
        checks.whole(1)("array_parallelism", at_once),
    )


def as_slurm_keys(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that are set, under Slurm's keys and without the prefix."""

    def precedence(key: str) -> tuple[bool, bool]:
        return key.removeprefix("slurm_") not in GENERAL, key.startswith("slurm_")

    given = {}
    for spelt in sorted(parameters, key=precedence):
        key, value = spelt.removeprefix("slurm_"), parameters[spelt]
        if key not in KEYS:
            raise PlatformError(f"submitit has no parameter {spelt!r}.{did_you_mean(key, KEYS)}")
        if value is not None:
            is_size = key == "mem_gb"
            given[GENERAL.get(key, key)] = f"{checks.memory(key, value):g}GB" if is_size else value
    if "num_gpus" in given:
        given["gpus_per_node"] = given.pop("num_gpus")
    return given


def _sbatch_options(given: Mapping[str, Any]) -> dict[str, str | bool]:
    """Return the options that submitit would give to sbatch, where additional ones win."""
    additional = given.get("additional_parameters", {})
    if not isinstance(additional, Mapping):
        raise checks.refuse("additional_parameters", "a dict of sbatch options", additional)
    chosen = {key: given[key] for key in _SBATCH_KEYS if key in given} | dict(additional)
    options = {checks.option_name(str(key)): value for key, value in chosen.items()}
    for name in ("gpus-per-node", "gpus-per-task", "ntasks-per-node"):
        if options.get(name) == 0:
            del options[name]
    return {
        name: True if value is True else str(value)
        for name, value in options.items()
        if value is not None and value is not False
    }


def _interpreter(command: Any) -> str:
    words = shlex.split(str(command))
    if len(words) != 1:
        raise PlatformError(
            f"submitit's python={command!r} is not supported, because it is not the path of one "
            "program. For a container, use a template; otherwise put the command in a script."
        )
    return words[0]
