"""Deciding how an attempt ended, from what its nodes left behind."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass, field

from ..machine import slurm_log
from ..machine.exits import EXIT_DISK_FULL
from ..spec.messages import ranges
from ..spec.platform import Platform
from ..spec.units import show_seconds
from ..store.folder import Attempt, JobFolder, Run
from ..store.schema import Arrival, Done, End, Failure

_REASONS = {
    "timeout": "timeout",
    "preempted": "preempted",
    "lost": "worker_lost",
    "killed": "worker_lost",
    "cancelled": "cancelled",
    "requeued": "requeued",
}
# A rank may die of Slurm's SIGTERM a moment before the guard notes it, by another node's clock.
_CLOCK_SLACK = 2.0


@dataclass(frozen=True)
class Evidence:
    """Everything that is known about an attempt when it is judged."""

    platform: Platform
    done: dict[int, Done]
    arrivals: dict[int, Arrival] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    interruption: Failure | None = None
    """What was done to the job from outside."""
    failed_setup: Failure | None = None
    log: str = ""
    """The attempt's part of the batch log."""
    status: int | None = None
    """The exit code of whatever started the agents, such as srun, if it was seen."""


def interruption(kind: str, platform: Platform, detail: str = "") -> Failure:
    """Return the failure for something of this `kind` that was done to the job from outside."""
    limit = f" of {show_seconds(platform.timeout_min * 60)}" if platform.timeout_min else ""
    message = {
        "timeout": f"The job reached its time limit{limit}.",
        "preempted": "The job was preempted: Slurm gave its nodes to a job of higher priority.",
        "lost": f"A node was lost{f': {detail}' if detail else ''}.",
        "cancelled": "The job was cancelled in Slurm, by scancel or by an administrator.",
        "requeued": "The job was requeued in Slurm.",
        "memory": "The job ran out of memory and was killed.",
    }[kind]
    return Failure(kind, message, host=detail or None, exit_code=137 if kind == "memory" else 1)


def logged_interruption(log: str, platform: Platform) -> Failure | None:
    """Return why Slurm ended the job, if the batch log says so."""
    kind = slurm_log.cause(log)
    return (
        interruption(kind, platform, slurm_log.lost_node(log) * (kind == "lost")) if kind else None
    )


def gather(
    job: JobFolder,
    run: Run,
    attempt: Attempt,
    status: int | None = None,
    reported: Failure | None = None,
) -> Evidence:
    """Collect what an attempt left behind.

    `reported` is what the scheduler said that it did to the job, if it was asked.
    """
    platform = job.platform
    begin = attempt.begin()
    log = run.log_text(begin.log_offset if begin else 0)
    recorded = attempt.interruption()
    cause = logged_interruption(log, platform) if job.kind.in_scheduler else None
    cause = cause or reported
    if recorded:
        cause = dataclasses.replace(cause or recorded, time=recorded.time)
    hosts = begin.hosts if begin else []
    return Evidence(
        platform, attempt.done(), attempt.arrivals(), hosts, cause, _setup(attempt), log, status
    )


def _setup(attempt: Attempt) -> Failure | None:
    if attempt.setup_line.name not in attempt.names():
        return None
    line = attempt.setup_line.read_text(errors="replace")
    said = attempt.setup_log.read_text(errors="replace") if attempt.setup_log.exists() else ""
    return Failure("setup", f"The setup command `{line}` failed.", traceback=_tail(said))


def _tail(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-15:])


def ending(failure: Failure) -> End:
    """Return the end that a failure leads to."""
    return End(_REASONS.get(failure.kind, "failed"), failure)


def all_well(evidence: Evidence) -> bool:
    """Whether every node is done, and none has failed, been stopped or asked for a requeue."""
    nodes = evidence.done.values()
    troubled = any(done.failures or done.stopped or done.requeue for done in nodes)
    return len(nodes) == evidence.platform.n_nodes and not troubled


def undisturbed(evidence: Evidence) -> bool:
    """Whether the attempt succeeded, with no sign that a cancel made its ranks return."""
    signalled = any(done.signalled for done in evidence.done.values())
    return all_well(evidence) and not signalled and not evidence.interruption


def judge(evidence: Evidence) -> End:
    """Return how the attempt ended, with the failure that most likely caused it."""
    outside = evidence.interruption
    if outside and outside.kind == "cancelled" and not slurm_log.memory_kill(evidence.log):
        return ending(outside)
    if all_well(evidence):
        return End("completed")
    failures = sorted(
        (f for done in evidence.done.values() for f in done.failures), key=lambda f: f.time
    )
    causes = [failure for failure in failures if failure.kind != "peer"]
    short_of_memory = slurm_log.memory_kill(evidence.log) or (outside and outside.kind == "memory")
    if short_of_memory and (
        not causes or causes[0].exit_code == 137 or "Killed" in causes[0].message
    ):
        return ending(_memory_kill(evidence, causes))
    if outside:
        causes = [cause for cause in causes if cause.time < outside.time - _CLOCK_SLACK]
    if causes:
        return ending(causes[0])
    if outside and outside.kind == "lost":
        return ending(outside)
    if any(done.requeue for done in evidence.done.values()):
        why = f" {outside.message}" if outside else ""
        return ending(Failure("requeued", f"The task asked to be requeued.{why}"))
    return ending(
        outside or evidence.failed_setup or _silent_nodes(evidence) or _echo(evidence, failures)
    )


def _memory_kill(evidence: Evidence, causes: list[Failure]) -> Failure:
    failure = interruption("memory", evidence.platform)
    said = slurm_log.memory_kill(evidence.log)
    rank, host = (causes[0].rank, causes[0].host) if causes else (None, None)
    return dataclasses.replace(failure, traceback=said, rank=rank, host=host)


def _silent_nodes(evidence: Evidence) -> Failure | None:
    """Return the failure of the nodes whose end is not on record, or None if there are none."""
    silent = [node for node in range(evidence.platform.n_nodes) if node not in evidence.done]
    if not silent:
        return None
    if evidence.status == EXIT_DISK_FULL:
        return disk_full()
    absent = [node for node in silent if node not in evidence.arrivals]
    known = dict(enumerate(evidence.hosts)) | {n: a.host for n, a in evidence.arrivals.items()}
    names = ", ".join(dict.fromkeys(known.get(n, "this machine") for n in absent or silent))
    if evidence.status is None:  # Whatever started the agents has vanished too.
        message = (
            f"The job's processes on {names} were lost: a host went down, or they were killed."
        )
        return Failure("lost", message, host=names)
    if absent:
        # srun ends the other nodes as well, but names the one that failed first.
        names = ", ".join(slurm_log.failed_nodes(evidence.log)) or names
        message = f"The agent did not start on {names}."
        if re.search(r"can't open file .*No such file", evidence.log):
            message += (
                " That node cannot see the job folder: put DDPW_HOME on a shared file system."
            )
        return Failure(
            "start", message, host=names, traceback=_tail(evidence.log), exit_code=evidence.status
        )
    kind, what = ("killed", "was killed") if evidence.status > 128 else ("start", "failed")
    return Failure(kind, f"The agent on {names} {what}.", host=names, traceback=_tail(evidence.log))


def disk_full() -> Failure:
    return Failure(
        "disk",
        "The job could not write to its folder: the disk is full, or the quota is used up. Free "
        "some space, with `ddpw clean` for one, or point DDPW_HOME at a larger file system.",
    )


def _echo(evidence: Evidence, failures: list[Failure]) -> Failure:
    """Return the failure of an attempt whose records show at most lost connections.

    The cause of a lost connection is then a rank that left without failing, if there is one.
    """
    if not failures:
        return Failure(
            "start", "The job was stopped, and no node recorded why.", traceback=_tail(evidence.log)
        )
    left = {rank: done.host for done in evidence.done.values() for rank in done.finished}
    if not left:
        return failures[0]
    rank = min(left)
    who = f"Rank {rank} on {left[rank]}" if len(left) == 1 else f"Ranks {ranges(left)}"
    message = f"{who} exited while rank {failures[0].rank} still needed it for a collective, here:"
    return dataclasses.replace(failures[0], message=message, rank=rank, host=left[rank])
