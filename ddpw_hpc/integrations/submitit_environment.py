"""The ids and variables by which submitit's `JobEnvironment` knows a job. It needs no submitit."""

from __future__ import annotations

import os

from ..store.folder import JobFolder


def job_id(job: JobFolder, trial: int | None) -> str:
    """Return the id that submitit's interface shows: Slurm's if there is one, and else ours.

    That of a trial ends in its index, and never changes, whichever allocation runs the trial.
    """
    handle = (job.current() if trial is None else job.launch(0)).handle()
    base = (handle and handle.slurm_id) or job.id
    return base if trial is None else f"{base}_{trial}"


def describe(cluster: str, folder: str, shown_id: str) -> None:
    """Set the variables that describe this rank as a task on submitit's `slurm` or `local`."""
    os.environ.update(SUBMITIT_EXECUTOR=cluster, SUBMITIT_FOLDER=folder)
    array, _, index = shown_id.partition("_")
    if cluster == "local":
        rank = os.environ["RANK"]
        facts = {"JOB_ID": shown_id, "NTASKS": os.environ["WORLD_SIZE"], "JOB_NUM_NODES": "1"}
        facts |= {"NODEID": "0", "GLOBALID": rank, "LOCALID": rank}
        os.environ.update({f"SUBMITIT_LOCAL_{name}": fact for name, fact in facts.items()})
    elif index:  # Slurm's own values name the allocation, which runs one job after another.
        os.environ.update(SLURM_ARRAY_JOB_ID=array, SLURM_ARRAY_TASK_ID=index)
    else:
        for name in ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"):
            os.environ.pop(name, None)
