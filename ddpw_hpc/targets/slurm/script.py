"""The batch script for a job. Nothing here talks to Slurm."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

from ...node.common import steps
from ...spec.checks import option_name
from ...spec.errors import PlatformError
from ...spec.platform import Platform, cpus_to_ask
from ...spec.units import slurm_memory
from ...store.folder import Launch
from .. import scripts

# The time that an allocation needs beyond `timeout_seconds`. It covers the imports, and keeps the
# allocation's stop notice from coming before the task's own time limit.
_MARGIN_SECONDS = 300


def minutes(platform: Platform) -> int | None:
    """Return the time limit to ask Slurm for, or None to leave it to the site."""
    if platform.timeout_min or not platform.timeout_seconds:
        return math.ceil(platform.timeout_min or 0) or None
    return math.ceil((platform.timeout_seconds + platform.stop_notice + _MARGIN_SECONDS) / 60)


def options(launch: Launch, after: Sequence[str] = (), workers: int = 1) -> dict[str, Any]:
    """Return sbatch's options by long name, without those that are left to the site.

    `after` holds the job's dependencies, in Slurm's syntax.
    """
    platform, manifest = launch.job.platform, launch.job.manifest
    if any(character in str(launch.path) for character in "\\\n"):
        raise PlatformError(
            f"Slurm cannot write logs under {str(launch.path)!r}. Choose a DDPW_HOME with no "
            "backslash or newline in it."
        )
    extra = {option_name(k): v for k, v in platform.slurm_additional_parameters.items()}
    dependency = ",".join(filter(None, [*after, extra.pop("dependency", None)]))
    chosen = {
        "job-name": manifest.name,
        "nodes": platform.n_nodes,
        "ntasks-per-node": 1,
        # The one task is the agent, so it asks for its ranks' CPUs.
        "cpus-per-task": None if "cpus-per-gpu" in extra else cpus_to_ask(platform),
        "mem": None if platform.mem_per_node is None else slurm_memory(platform.mem_per_node),
        "time": minutes(platform),
        "partition": platform.partition,
        "account": platform.account,
        "qos": platform.qos,
        "constraint": platform.constraint,
        "dependency": dependency or None,
        "kill-on-invalid-dep": "yes" if after else None,
        "output": str(launch.log).replace("%", "%%"),
        "open-mode": "append",
    }
    if manifest.sweep:
        log = str(launch.worker(0).log).replace("%", "%%")
        # A lone worker needs no array, which also suits a site that allows none.
        chosen["output"] = log.removesuffix("0.log") + ("%a.log" if workers > 1 else "0.log")
        chosen["array"] = f"0-{workers - 1}%{manifest.sweep.parallelism}" if workers > 1 else None
    if "requeue" not in extra and "no-requeue" not in extra:
        once = (
            platform.retry is not None and platform.retry.max_attempts == 1 and not manifest.sweep
        )
        chosen["no-requeue" if once else "requeue"] = True
    chosen = {name: value for name, value in chosen.items() if name not in manifest.site.omit}
    gpus = {k: v for k, v in _gpu_options(platform, extra).items() if k not in manifest.site.omit}
    return {k: v for k, v in (chosen | extra | gpus).items() if v is not None and v is not False}


def _gpu_options(platform: Platform, extra: dict[str, Any]) -> dict[str, str]:
    """Return the option that asks for GPUs, unless none is needed or the user gave one.

    It is never --gpus-per-task, which would hide a node's other GPUs from NCCL.
    """
    how, count = platform.gpu_request, platform.n_gpus_per_node
    own = "gpu" in str(extra.get("gres")) or any(name.startswith("gpus") for name in extra)
    if own or not count or how == "none":
        return {}
    parts = (
        "gpu" * (how == "gres"),
        platform.gpu_type,
        count * (platform.n_nodes if how == "gpus" else 1),
    )
    request = ":".join(str(part) for part in parts if part)
    return {how: ",".join(filter(None, [request, extra.get(how)]))}


@functools.cache
def _renderer() -> Any:
    # Importing submitit would otherwise reconfigure `logging`, closing the user's handlers.
    borrowed = "SUBMITIT_LOG_LEVEL" not in os.environ
    os.environ.setdefault("SUBMITIT_LOG_LEVEL", "NOCONFIG")
    try:
        from submitit import SlurmExecutor
    finally:
        if borrowed:
            del os.environ["SUBMITIT_LOG_LEVEL"]

    class Renderer(SlurmExecutor):
        @classmethod
        def affinity(cls) -> int:
            return 2  # Rendering needs no Slurm on this machine.

    return Renderer


def directives(chosen: dict[str, Any]) -> str:
    """Return the `#SBATCH` block, without submitit's own defaults."""
    # sbatch takes a backslash as an escape even between single quotes.
    escaped = {k: v.replace("\\", "\\\\") if isinstance(v, str) else v for k, v in chosen.items()}
    executor = _renderer()(folder="/")
    executor.update_parameters(
        use_srun=False,
        wckey=None,
        job_name=None,
        nodes=None,
        time=None,
        additional_parameters=escaped,
    )
    lines = executor._make_submission_file_text(command="", uid="").split("\n")
    prefix = "#SBATCH --"
    ours = [line for line in lines if line.removeprefix(prefix).partition("=")[0] in chosen]
    return "\n".join(ours)


def _srun_args(launch: Launch, cpus: int | None) -> list[str]:
    nodes = launch.job.platform.n_nodes
    return [
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        *([f"--cpus-per-task={cpus}"] if cpus else []),  # 22.05 and 23.02 do not inherit it.
        "--kill-on-bad-exit=1",
        "--wait=0",  # One node may be done long before another.
        "--export=ALL",
        *launch.job.manifest.site.srun_args,
    ]


def render(launch: Launch, chosen: dict[str, Any]) -> str:
    template = launch.job.platform.template or "default"
    lines = {step: steps.command(launch, step) for step in ("begin", "finish")}
    block, srun = scripts.Shell(directives(chosen)), _srun_args(launch, chosen.get("cpus-per-task"))
    script = scripts.render(launch, template, "guard", directives=block, srun_args=srun, **lines)
    if not all(scripts.quote(line) in script for line in lines.values()):
        raise PlatformError(
            f"template {template} never runs {{{{ begin }}}} and {{{{ finish }}}}. Start it with "
            '{% extends "default" %}, and override blocks.'
        )
    return script.lstrip()


def render_step(launch: Launch, cpus: int | None) -> str:
    """Render the job's template as a job step in an existing allocation.

    The supervisor begins and finishes each attempt there, so the script does neither.
    """
    return "ddpw_given=$1; set --\n" + scripts.render(
        launch,
        launch.job.platform.template or "default",
        "guard",
        directives=scripts.Shell(),
        srun_args=["--overlap", *_srun_args(launch, cpus)],  # The user's shell may be a step too.
        begin=scripts.Shell('printf %s "$ddpw_given"'),
        finish=["sh", "-c", 'exit "$2"', "finish"],
    )
