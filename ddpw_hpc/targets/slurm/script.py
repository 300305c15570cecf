"""The batch script for a job. It can be rendered on a machine that has no Slurm."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

from ...node.common import steps
from ...spec.checks import option_name
from ...spec.errors import PlatformError
from ...spec.platform import Platform, cpus_to_ask
from ...spec.units import slurm_memory
from ...store.folder import Launch
from .. import scripts
from . import exports, site_cpus

# The time that an allocation needs beyond `timeout_seconds`. It covers the imports, and keeps the
# allocation's stop notice from coming before the task's own time limit.
_MARGIN_SECONDS = 300
CHOSEN_NODES = scripts.Shell('--nodelist="$DDPW_NODES"')
"""The option by which a job step goes to the nodes that its supervisor has chosen."""
_SIZES_STEP = re.compile(r"-c|--(cpus-per-|exact|exclusive)")
"""The options of srun that contradict `--whole`."""


def minutes(platform: Platform) -> int | None:
    """Return the time limit to ask Slurm for, or None to leave it to the site."""
    if platform.timeout_min or not platform.timeout_seconds:
        return math.ceil(platform.timeout_min or 0) or None
    return math.ceil((platform.timeout_seconds + platform.stop_notice + _MARGIN_SECONDS) / 60)


def additional(platform: Platform) -> dict[str, Any]:
    """Return the user's own sbatch options by long name.

    An amount for each CPU or GPU gives way to a total for the node, because sbatch takes only one.
    """
    memory, cpus = platform.mem_per_node, platform.n_cpus_per_node
    totals = {"mem-per-cpu": memory, "mem-per-gpu": memory, "cpus-per-gpu": cpus}
    named = {option_name(k): v for k, v in platform.slurm_additional_parameters.items()}
    return {name: value for name, value in named.items() if totals.get(name) is None}


def options(launch: Launch, after: Sequence[str] = (), workers: range = range(1)) -> dict[str, Any]:
    """Return sbatch's options by long name, without those that are left to the site.

    `after` holds the job's dependencies, in Slurm's syntax, and `workers` the numbers of a sweep's
    workers.
    """
    platform, manifest = launch.job.platform, launch.job.manifest
    if any(character in str(launch.path) for character in "\\\n"):
        raise PlatformError(
            f"Slurm cannot write logs under {str(launch.path)!r}. Choose a DDPW_HOME with no "
            "backslash or newline in it."
        )
    extra = additional(platform)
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
        if workers != range(1):
            log = log.removesuffix("0.log") + "%a.log"
            chosen["array"] = f"{workers[0]}-{workers[-1]}%{manifest.sweep.parallelism}"
        chosen["output"] = log
    if "requeue" not in extra and "no-requeue" not in extra:
        once = (
            platform.retry is not None and platform.retry.max_attempts == 1 and not manifest.sweep
        )
        chosen["no-requeue" if once else "requeue"] = True
    chosen = {name: value for name, value in chosen.items() if name not in manifest.site.omit}
    gpus = {k: v for k, v in _gpu_options(platform, extra).items() if k not in manifest.site.omit}
    merged = chosen | extra | gpus | exports.options(platform, extra)
    return {k: v for k, v in merged.items() if v is not None and v is not False}


def _cpus_unasked(platform: Platform) -> bool:
    own = {option_name(k) for k, v in platform.slurm_additional_parameters.items() if v}
    return platform.n_cpus_per_node is None and "cpus-per-task" not in own


def for_site(platform: Platform, chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the options without our default of one CPU a rank, if the site has a better one."""
    least = chosen.get("cpus-per-task")
    if least and _cpus_unasked(platform) and site_cpus.provides(platform, chosen, least):
        return {name: value for name, value in chosen.items() if name != "cpus-per-task"}
    return chosen


def _gpu_options(platform: Platform, extra: dict[str, Any]) -> dict[str, str]:
    """Return the options that ask for GPUs, unless none are needed or the user gave their own.

    They never include --gpus-per-task, which would hide a node's other GPUs from NCCL.
    """
    how, count, nodes = platform.gpu_request, platform.n_gpus_per_node, platform.n_nodes
    own = [name for name in extra if name.startswith("gpus")]
    if not count or how == "none" or "gpu" in str(extra.get("gres")):
        return {}
    if own:
        kind, _, total = str(extra.get("gpus")).rpartition(":")
        spread = own == ["gpus"] and nodes > 1 and total == str(count * nodes) and "," not in kind
        return {"gpus-per-node": f"{kind}:{count}".lstrip(":")} if spread else {}
    typed = f"{platform.gpu_type}:" if platform.gpu_type else ""
    if how == "gres":
        return {"gres": ",".join(filter(None, [f"gpu:{typed}{count}", extra.get("gres")]))}
    each = {"gpus-per-node": f"{typed}{count}"}
    if how == "gpus":  # A total alone promises each node only one GPU.
        return {"gpus": f"{typed}{count * nodes}"} | (each if nodes > 1 else {})
    return each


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


def _srun_args(launch: Launch, cpus: int | None, chosen: dict[str, Any]) -> list[str]:
    """Return srun's arguments for a step with `cpus` on each node, or with all that are held."""
    nodes, own = launch.job.platform.n_nodes, launch.job.manifest.site.srun_args
    if cpus:
        size = [f"--cpus-per-task={cpus}"]  # 22.05 and 23.02 do not inherit it.
    elif any(map(_SIZES_STEP.match, own)):
        size = []
    else:
        size = ["--whole", *["--cpu-bind=none"] * site_cpus.binds_tasks(chosen)]
    return [
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        *size,
        "--kill-on-bad-exit=1",
        "--wait=0",  # One node may be done long before another.
        "--export=ALL",
        *own,
    ]


def render(launch: Launch, chosen: dict[str, Any]) -> str:
    template = launch.job.platform.template or "default"
    lines = {step: steps.command(launch, step) for step in ("begin", "finish")}
    cpus = None if _cpus_unasked(launch.job.platform) else chosen.get("cpus-per-task")
    block, srun = scripts.Shell(directives(chosen)), _srun_args(launch, cpus, chosen)
    script = scripts.render(launch, template, "guard", directives=block, srun_args=srun, **lines)
    if not all(scripts.quote(line) in script for line in lines.values()):
        raise PlatformError(
            f"template {template} never runs {{{{ begin }}}} and {{{{ finish }}}}. Start it with "
            '{% extends "default" %}, and override blocks.'
        )
    return script.lstrip()


def render_step(launch: Launch, cpus: int | None, options: list[str]) -> str:
    """Render the job's template as a job step in an existing allocation.

    `options` are further ones for srun, such as those for the GPUs. The supervisor begins and
    finishes each attempt there, so the script does neither.
    """
    return "ddpw_given=$1; set --\n" + scripts.render(
        launch,
        launch.job.platform.template or "default",
        "guard",
        directives=scripts.Shell(),
        # The step overlaps others, because the user's shell may be a step too.
        srun_args=["--overlap", *options, *_srun_args(launch, cpus, {})],
        begin=scripts.Shell('printf %s "$ddpw_given"'),
        finish=["sh", "-c", 'exit "$2"', "finish"],
    )
