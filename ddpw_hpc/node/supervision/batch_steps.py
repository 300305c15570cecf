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
from ...spec.messages import say
from ...store.folder import Attempt, Launch, Run
from ...store.schema import Begin, Handle


def begin(launch: Launch) -> int:
    """Open a new attempt and print its folder. Print nothing if the job is not to run (again)."""
    platform, is_sweep = launch.job.platform, launch.job.manifest.sweep is not None
    run: Run = launch.worker(slurm_job.array_index()) if is_sweep else launch
    own = slurm_job.submitted_id()
    if (first := launch.adopt(Handle(own, slurm_job.cluster())).slurm_id) != own:
        say(f"this job was also submitted as {first}, which runs it.")
        return 0
    end = launch.end() or run.end()
    if not end and (last := run.last_attempt()):  # Slurm has requeued the job.
        end = attempts.close(launch, run, last)
    if not end and (broken := attempts.broken_chain(launch, all_over=True)):
        end = launch.conclude(broken)
    if end:
        return end.exit_code
    now, standing = time.time(), slurm_commands.standing()
    asked = platform.timeout_min and now + platform.timeout_min * 60
    deadline = (standing and standing.deadline) or asked or None
    offset = run.log.stat().st_size if run.log.exists() else 0
    record = Begin(now, deadline, slurm_job.restarts(), offset, slurm_commands.host_names())
    sys.stdout.buffer.write(os.fsencode(attempts.open_next(launch, run, record).path))
    return 0


def finish(launch: Launch, run: Run, attempt: Attempt, status: int) -> int:
    """Record the attempt's end, and requeue the job if another is due."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    platform = launch.job.platform
    quiet = verdict.undisturbed(verdict.gather(launch.job, run, attempt, status))
    standing = None if quiet or launch.end() else slurm_commands.standing()
    cause = standing and standing.cause
    reported = verdict.interruption(cause, platform) if cause else None
    end = attempts.close(launch, run, attempt, status, reported)
    requeued = bool(standing and standing.requeued)
    if end:
        if requeued and end.reason != "completed":
            slurm_commands.cancel(slurm_job.own_id())
        if (array := slurm_job.array_id()) and launch.end():
            slurm_commands.cancel("--state=PENDING", array)  # No work is left for these.
        return end.exit_code
    refusal = None if requeued else slurm_commands.requeue()
    if refusal and (last := attempt.end()):
        note = f"Slurm would not requeue it ({refusal}). `ddpw retry {launch.job.id}` continues it."
        return run.conclude(dataclasses.replace(last, note=note)).exit_code
    return EXIT_REQUEUE
