"""The three steps of a batch script: begin an attempt, guard a node, finish the attempt."""

from __future__ import annotations

import dataclasses
import os
import signal
import sys
import time
import traceback

from ..spec.errors import DdpwError
from ..spec.messages import say
from ..store.folder import Attempt, Launch, Run
from ..store.schema import Begin, Handle
from . import attempts, main, processes, slurm, verdict
from .context import EXIT_REQUEUE
from .guard import Guard
from .signals import Events

# Slurm's SIGKILL follows its last SIGTERM by KillWait, 30 s by default. The rest is for requeueing.
_LAST_CHANCE = 15.0


def begin(launch: Launch) -> int:
    """Print the folder of a new attempt; or nothing, if the job is not to run (again)."""
    platform, run = launch.job.platform, launch
    own = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
    if (first := launch.adopt(Handle(own, os.environ.get("SLURM_CLUSTER_NAME"))).slurm_id) != own:
        say(f"this job was also submitted as {first}, which runs it.")
        return 0
    end = launch.end()
    if not end and (last := run.last_attempt()):  # Slurm has requeued the job.
        end = attempts.close(launch, run, last)
    if not end and (broken := attempts.broken_chain(launch)):
        end = launch.conclude(broken)
    if end:
        return end.exit_code
    now, standing = time.time(), slurm.standing()
    asked = platform.timeout_min and now + platform.timeout_min * 60
    deadline = (standing and standing.deadline) or asked or None
    offset = run.log.stat().st_size if run.log.exists() else 0
    record = Begin(now, deadline, slurm.restarts(), offset, slurm.host_names())
    sys.stdout.buffer.write(os.fsencode(attempts.open_next(launch, run, record).path))
    return 0


def finish(launch: Launch, run: Run, attempt: Attempt, status: int) -> int:
    """Record the attempt's end, and requeue the job if another is due."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    platform = launch.job.platform
    quiet = verdict.undisturbed(verdict.gather(platform, run, attempt, status))
    standing = None if quiet or launch.end() else slurm.standing()
    reported = standing.interruption(platform) if standing else None
    end = attempts.close(launch, run, attempt, status, reported)
    requeued = bool(standing and standing.requeued)
    if end:
        if requeued and end.reason != "completed":
            slurm.cancel(slurm.own_id())
        return end.exit_code
    refusal = None if requeued else slurm.requeue()
    if refusal and (last := attempt.end()):
        note = f"Slurm would not requeue it ({refusal}). `ddpw retry {launch.job.id}` continues it."
        return run.conclude(dataclasses.replace(last, note=note)).exit_code
    return EXIT_REQUEUE


class _SlurmGuard(Guard):
    """The first node's guard asks Slurm what each signal means, and tells the other nodes."""

    def __init__(self, launch: Launch, attempt: Attempt, events: Events, leads: bool) -> None:
        super().__init__(launch, attempt, events)
        self._leads, self._handled, self._confirmed = leads, 0, 0.0
        if not leads:
            self.deadline = float("inf")

    def tick(self) -> None:
        if time.time() >= self.deadline - self.notice and self._confirmed != self.deadline:
            self._confirm_deadline()
        if self._leads and len(self.events.terminations) > self._handled:
            self._handled = len(self.events.terminations)
            self._on_termination()

    def _confirm_deadline(self) -> None:
        """An administrator may have extended the limit."""
        standing = slurm.standing()
        if standing and standing.deadline and standing.deadline > self.deadline + 30:
            self.deadline = standing.deadline
        else:
            self._confirmed = self.deadline

    def _on_termination(self) -> None:
        platform, standing = self.launch.job.platform, slurm.standing()
        cause = standing and standing.interruption(platform)
        if not standing or not cause:  # A plain warning: the agents give notice by themselves.
            return
        if standing.state != "RUNNING":  # Otherwise the grace time has only begun.
            self.abort_in(_LAST_CHANCE if cause.kind in ("timeout", "preempted") else 0)
        self.interrupt(dataclasses.replace(cause, time=self.events.terminations[0]))


def guard_node(launch: Launch, run: Run, attempt: Attempt) -> int:
    """What srun starts on each node. A status other than 0 makes srun kill the other nodes."""
    from .agent import Agent

    index, events = int(os.environ["SLURM_PROCID"]), Events()
    processes.adopt_orphans()
    pid = events.fork()
    if pid == 0:
        code = 1
        try:
            code = Agent(launch, run, attempt, index).serve()
        except DdpwError as error:
            code = main.exit_code_of(error)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    guard = _SlurmGuard(launch, attempt, events, leads=index == 0)
    guard.agents[pid] = index
    status = guard.watch()
    # srun would wait for ever for a node that is stuck before its agent starts.
    return status or int(len(attempt.arrivals()) < launch.job.platform.n_nodes)
