"""The steps of a batch script before and after srun: beginning an attempt, and finishing it."""

from __future__ import annotations

import dataclasses
import os
import signal
import sys
import time

from ...lifecycle import attempts, verdict
from ...machine import slurm_commands, slurm_job
from ...machine.exits import EXIT_REQUEUE
from ...machine.signals import FOR_THE_TASK
from ...spec.messages import say
from ...store import growth, records
from ...store.folder import Attempt, Launch, Run
from ...store.schema import Begin, Handle


def begin(launch: Launch) -> int:
    """Open a new attempt and print its folder. Print nothing if the job is not to run (again)."""
    platform, is_sweep = launch.job.platform, launch.job.manifest.sweep is not None
    run: Run = launch.worker(slurm_job.array_index()) if is_sweep else launch
    own = slurm_job.submitted_id()
    batch = growth.batch_of(launch, slurm_job.array_index()) if is_sweep else launch
    if (first := batch.adopt(Handle(own, slurm_job.cluster())).slurm_id) != own:
        say(f"this job was also submitted as {first}, which runs it.")
        return 0
    for folder in {launch.path, run.path}:  # An earlier attempt may have run on this node.
        records.refresh(folder)
    end = launch.end() or run.end()
    if not end and (last := run.last_attempt()):  # Slurm has requeued the job.
        end = attempts.close(launch, run, last)
    if not end and (broken := attempts.broken_chain(launch, all_over=True)):
        end = launch.conclude(broken)
    if end:
        return end.exit_code
    attempts.outwait_earlier(launch, run)
    now, standing = time.time(), slurm_commands.standing()
    asked = platform.timeout_min and now + platform.timeout_min * 60
    deadline = (standing and standing.deadline) or asked or None
    hosts, supervision = slurm_commands.host_names(), slurm_commands.supervision()
    record = Begin(now, deadline, slurm_job.restarts(), run.log_size(), hosts, *supervision)
    sys.stdout.buffer.write(os.fsencode(attempts.open_next(launch, run, record).path))
    return 0


def finish(launch: Launch, run: Run, attempt: Attempt, status: int) -> int:
    """Record the attempt's end, and requeue the job if another is due."""
    for number in FOR_THE_TASK:
        signal.signal(number, signal.SIG_IGN)
    platform, attempt = launch.job.platform, attempts.in_force(launch, attempt)

    def is_latest() -> bool:
        records.refresh(run.path)
        return run.last_attempt() == attempt

    # Slurm is asked even after a success, because the task may have had itself requeued.
    standing = None if launch.end() else slurm_commands.standing()
    if not is_latest():  # Slurm took this node for lost, and the job has gone on elsewhere.
        return EXIT_REQUEUE
    cause = standing and standing.cause
    reported = verdict.interruption(cause, platform) if cause else None
    end = attempts.close(launch, run, attempt, status, reported)
    requeued = bool(standing and standing.requeued)
    if end:
        if requeued and end.reason != "completed":
            slurm_commands.cancel(slurm_job.own_id())
        if launch.job.manifest.sweep and launch.end() and growth.workers_asked(launch) > 1:
            # No work is left for the workers that still wait.
            slurm_commands.cancel("--state=PENDING", *growth.slurm_ids(launch))
        return end.exit_code
    refusal = None if requeued else slurm_commands.requeue(is_latest)
    if refusal and (last := attempt.end()):
        note = f"Slurm would not requeue it ({refusal}). `ddpw retry {launch.job.id}` continues it."
        return run.conclude(dataclasses.replace(last, note=note)).exit_code
    return EXIT_REQUEUE
