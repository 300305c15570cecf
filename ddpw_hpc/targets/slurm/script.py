"""The batch script for a job. Nothing here talks to Slurm."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

from ...node import main
from ...spec.checks import option_name
from ...spec.errors import PlatformError
from ...spec.platform import Platform
from ...spec.units import slurm_memory
from ...store.folder import Launch
from .. import scripts

# What an allocation needs beyond `timeout_seconds`: imports, and a notice that does not come first.
_MARGIN_SECONDS = 300


def minutes(platform: Platform) -> int | None:
    if platform.timeout_min or not platform.timeout_seconds:
        return math.ceil(platform.timeout_min or 0) or None
    return math.ceil((platform.timeout_seconds + platform.stop_notice + _MARGIN_SECONDS) / 60)


def options(launch: Launch, after: Sequence[str] = (), workers: int = 1) -> dict[str, Any]:
    """sbatch's options by long name. None leaves one to the site. `after` holds dependencies."""
    platform, manifest = launch.job.platform, launch.job.manifest
    if any(character in str(launch.path) for character in "\\\n"):
        raise PlatformError(
            f"Slurm cannot write logs under {str(launch.path)!r}. Choose a DDPW_HOME with no "
            "backslash or newline in it."
        )
    extra = {option_name(k): v for k, v in platform.slurm_additional_parameters.items()}
    gpus = ":".join(str(part) for part in (platform.gpu_type, platform.n_gpus_per_node) if part)
    own_gpus = "gpu" in str(extra.get("gres")) or any(name.startswith("gpus") for name in extra)
    dependency = ",".join(filter(None, [*after, extra.pop("dependency", None)]))
    chosen = {
        "job-name": manifest.name,
        "nodes": platform.n_nodes,
        "ntasks-per-node": 1,
        # The one task is the agent, so it asks for its ranks' CPUs.
        "cpus-per-task": None
        if "cpus-per-gpu" in extra
        else platform.n_cpus_per_node or platform.n_procs_per_node,
        # Per node, because --gpus-per-task would hide a node's other GPUs from NCCL.
        "gpus-per-node": gpus if platform.n_gpus_per_node and not own_gpus else None,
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
    return {k: v for k, v in (chosen | extra).items() if v is not None and v is not False}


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
    """The `#SBATCH` block, without submitit's own defaults."""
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


def render(launch: Launch, chosen: dict[str, Any]) -> str:
    platform = launch.job.platform
    cpus = chosen.get("cpus-per-task")
    srun = [
        f"--nodes={platform.n_nodes}",
        f"--ntasks={platform.n_nodes}",
        "--ntasks-per-node=1",
        *([f"--cpus-per-task={cpus}"] if cpus else []),  # 22.05 and 23.02 do not inherit it.
        "--kill-on-bad-exit=1",
        "--wait=0",  # One node may be done long before another.
        "--export=ALL",
    ]
    script = scripts.render(
        launch,
        platform.template or "default",
        "guard",
        directives=scripts.Shell(directives(chosen)),
        srun_args=srun,
        begin=main.command(launch, "begin"),
        finish=main.command(launch, "finish"),
    )
    if not all(scripts.quote(main.command(launch, step)) in script for step in ("begin", "finish")):
        raise PlatformError(
            f"template {platform.template} never runs {{{{ begin }}}} and {{{{ finish }}}}. "
            "Start it "
            'with {% extends "default.sh.j2" %}, and override blocks.'
        )
    return script
