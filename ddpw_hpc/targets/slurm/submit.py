"""Running sbatch so that exactly one job results."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from ...machine.slurm_commands import UNREACHABLE
from ...spec.environment import without_outer_job
from ...spec.messages import warn
from ...store.folder import Batch, Launch
from ...store.schema import Handle
from ...transport import here
from . import queue, states

_TRIES = 3
_KEPT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_ACCOUNT"}
# SBATCH_* variables override a script's directives. Most are named after the option.
_VARIABLE_OF = {
    "time": "TIMELIMIT",
    "mem": "MEM_PER_NODE",
    "no-requeue": "REQUEUE",
    "requeue": "NO_REQUEUE",
}
_NEVER_INHERITED = {"ARRAY_INX", "ERROR", "WAIT", "GPUS_PER_TASK"}


class Refused(Exception):
    """sbatch did not accept the job. The message is what sbatch said."""


def sbatch_environment(inherited: Mapping[str, str], chosen: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment in which to run sbatch.

    It lacks the variables by which a surrounding job, or the user's defaults, would change this
    job.
    """
    ours = {_VARIABLE_OF.get(name, name.upper().replace("-", "_")) for name in chosen}
    if {"gpus-per-node", "gpus", "gres"} & chosen.keys():
        ours |= {"GPUS", "GRES", "GPUS_PER_NODE"}
    if {"mem", "mem-per-cpu", "mem-per-gpu"} & chosen.keys():
        ours |= {"MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"}
    overriding = {f"SBATCH_{name}" for name in ours | _NEVER_INHERITED}
    gpu_masks = {
        "CUDA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    }
    outer = ("SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_")
    return {
        name: value
        for name, value in without_outer_job(inherited).items()
        if name in _KEPT or not (name.startswith(outer) or name in overriding | gpu_masks)
    }


def find(launch: Launch, answer: queue.Answer, batch: Batch | None = None) -> Handle | None:
    """Look for a launch's job in squeue's answer, and record and return its handle if it has one.

    The job is recognised by the path of its script, which Slurm keeps and no site has a use for.
    """
    batch = batch or launch
    marker = os.path.join(launch.job.id, batch.script.relative_to(launch.job.path))
    # squeue also lists a job that sbatch refused, as FAILED.
    ids = [row.id for row in answer.rows if row.command.endswith(marker) and row.state != "FAILED"]
    # A job that has started, and perhaps left the queue, has recorded its own id.
    return batch.adopt(Handle(min(ids, key=int), queue.own_cluster())) if ids else batch.handle()


def submit(launch: Launch, batch: Batch, chosen: Mapping[str, Any]) -> None:
    """Submit the script of a launch or of its addition, and record the handle, or raise Refused.

    If Slurm cannot say whether it has the job, warn and return without a handle.
    """
    environment = sbatch_environment(os.environ, chosen)
    command = ["sbatch", "--parsable", str(batch.script)]
    for _ in range(_TRIES):
        reply = here.run(command, environment, timeout=120, cwd=launch.job.manifest.cwd)
        if reply.ok and (accepted := states.parse_submission(reply.out)):
            if reply.error:
                warn(reply.error)
            batch.adopt(Handle(accepted[0], accepted[1] or queue.own_cluster()))
            return
        said = reply.error or reply.out.strip() or f"sbatch exited with code {reply.code}"
        # Whatever comes before sbatch's own verdict is the site's text.
        verdict = said.rpartition("Batch job submission failed:")[2].lower()
        if "(connect failure)" in verdict:  # The request never left.
            break
        # sbatch can fail after Slurm has accepted the job, so look before submitting again.
        unanswered = reply.code is None or reply.code <= 0 or not reply.error
        in_doubt = unanswered or any(words in verdict for words in UNREACHABLE)
        time.sleep(2 if in_doubt else 0)
        answer = queue.jobs(None, max_age=0)
        if find(launch, answer, batch):
            return
        if not in_doubt:
            break
        if answer.error:
            warn(
                f"{said}. Job {launch.job.id} may be queued; it will be looked for when "
                "Slurm answers."
            )
            return
    raise Refused(said)
