"""Deciding how an attempt ended, from what its nodes left behind."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ..machine import slurm_log
from ..machine.exits import EXIT_DISK_FULL, EXIT_OUTAGE
from ..spec.messages import ranges
from ..spec.platform import Platform
from ..spec.units import show_seconds
from ..spec.warning_signal import warning_signal
from ..store.folder import Attempt, JobFolder, Run
from ..store.outages import LONGEST
from ..store.schema import Arrival, Done, End, Failure
from .failures import is_like_a_kill
from .markers import DISK_FULL

_REASONS = {
    "timeout": "timeout",
    "preempted": "preempted",
    "lost": "worker_lost",
    "killed": "worker_lost",
    "cancelled": "cancelled",
    "requeued": "requeued",
}
# A rank may fail of Slurm's SIGTERM, its own or a peer's, a moment before its node notes one.
_SIGNAL_SLACK = 2.0


@dataclass(frozen=True)
class Evidence:
    """Everything that is known about an attempt when it is judged."""

    platform: Platform
    done: dict[int, Done]
    arrivals: dict[int, Arrival] = field(default_factory=dict)
    """The nodes whose agents came up. It is read only if some node is not done."""
    hosts: list[str] = field(default_factory=list)
    interruption: Failure | None = None
    """What was done to the job from outside."""
    failed_setup: Failure | None = None
    log: str = ""
    """The attempt's part of the batch log."""
    status: int | None = None
    """The exit code of whatever started the agents, such as srun, if it was seen."""
    disk_was_full: bool = False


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
    names = attempt.names(fresh=True)
    begin = attempt.begin()
    log = run.log_text(begin.log_offset if begin else 0)
    recorded = attempt.interruption()
    cause = logged_interruption(log, platform) if job.kind.in_scheduler else None
    cause = cause or reported
    if recorded:
        # Slurm calls the end of a grace time a requeue.
        is_vague = cause and (cause.kind, recorded.kind) == ("requeued", "preempted")
        cause = dataclasses.replace(recorded if is_vague else cause or recorded, time=recorded.time)
    hosts = begin.hosts if begin else []
    done, setup = attempt.done(), _setup(attempt)
    arrivals = attempt.arrivals() if len(done) < platform.n_nodes else {}
    return Evidence(platform, done, arrivals, hosts, cause, setup, log, status, DISK_FULL in names)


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
    """Whether the attempt succeeded, with no sign that a signal made its ranks return."""
    signalled = any(done.signalled or done.caught for done in evidence.done.values())
    return all_well(evidence) and not signalled and not evidence.interruption


def judge(evidence: Evidence) -> End:
    """Return how the attempt ended, with the failure that most likely caused it."""
    outside, nodes = evidence.interruption, evidence.done.values()
    over_limit = slurm_log.over_memory_limit(evidence.log)
    if outside and outside.kind == "cancelled" and not over_limit:
        return ending(outside)
    gave_way = _gave_way(evidence)
    if all_well(evidence) and not gave_way and not (outside and outside.kind == "requeued"):
        return End("completed")
    failures = sorted((f for done in nodes for f in done.failures), key=lambda f: f.time)
    causes = sorted((f for done in nodes for f in _own_causes(done, outside)), key=lambda f: f.time)
    if said := over_limit or _uncounted_kill(evidence, causes):
        return ending(_memory_kill(evidence.platform, said, causes))
    if causes:
        return ending(causes[0])
    if outside and outside.kind == "lost":
        return ending(outside)
    if any(done.requeue for done in nodes):
        why = f" {outside.message}" if outside else ""
        return ending(Failure("requeued", f"The task asked to be requeued.{why}"))
    return ending(
        gave_way
        or outside
        or evidence.failed_setup
        or _silent_nodes(evidence)
        or _echo(evidence, failures)
    )


def _own_causes(done: Done, outside: Failure | None) -> list[Failure]:
    """Return a node's failures that follow neither from another's nor from Slurm's signal.

    Clocks may differ, so the node's own time of the signal counts wherever there is one.
    """
    before = (done.signalled_at or outside.time) - _SIGNAL_SLACK if outside else math.inf
    return [f for f in done.failures if f.kind != "peer" and f.time < before]


def _gave_way(evidence: Evidence) -> Failure | None:
    """Return why the work is not done if a rank caught a signal to stop and exited with code 0."""
    outside, platform = evidence.interruption, evidence.platform
    caught = {done.caught for done in evidence.done.values() if done.caught}
    if not caught or not (outside or "SIGTERM" in caught):
        return None
    if not outside and warning_signal(platform) == "SIGTERM":
        outside = interruption("timeout", platform)
    cause = outside or Failure("exit", "The job was told to stop.", exit_code=143)
    name = "SIGTERM" if "SIGTERM" in caught else min(caught)
    what = f"The task caught {name} and exited with code 0, so its work counts as unfinished."
    return dataclasses.replace(cause, message=f"{cause.message} {what}")


def _uncounted_kill(evidence: Evidence, causes: list[Failure]) -> str:
    """Return Slurm's word of a memory kill that ended the attempt, where no node could tell.

    Slurm also reports kills that the job survived, so its word alone is not enough.
    """
    said = slurm_log.memory_kill(evidence.log)
    if causes:
        counted = any(done.memory_kills is not None for done in evidence.done.values())
        return said if not counted and is_like_a_kill(causes[0]) else ""
    is_silent = len(evidence.done) < evidence.platform.n_nodes
    return said if is_silent and not evidence.interruption else ""


def _memory_kill(platform: Platform, said: str, causes: list[Failure]) -> Failure:
    rank, host = (causes[0].rank, causes[0].host) if causes else (None, None)
    failure = interruption("memory", platform)
    return dataclasses.replace(failure, traceback=said, rank=rank, host=host)


def remarks(end: End | None, done: Collection[Done]) -> list[str]:
    """Return what a user should know about an attempt or a try, which its end does not say."""
    found = []
    if end and end.reason == "completed":
        if any(node.said_stop for node in done):
            found.append(
                "It returned early, after should_stop() had become true. If it had more to do, "
                "it should have called context().requeue()."
            )
        elif caught := sorted({node.caught for node in done if node.caught}):
            found.append(f"It caught {caught[0]} before it ended, and may have stopped early.")
    if not (end and end.failure and end.failure.kind == "memory"):
        found += [
            f"Memory ran out on {node.host}, where {node.memory_kills} of its processes "
            f"{'was' if node.memory_kills == 1 else 'were'} killed. That did not end it."
            for node in done
            if node.memory_kills
        ]
    return found


def _silent_nodes(evidence: Evidence) -> Failure | None:
    """Return the failure of the nodes whose end is not on record, or None if there are none."""
    silent = [node for node in range(evidence.platform.n_nodes) if node not in evidence.done]
    if not silent:
        return None
    if failure := unwritable(EXIT_DISK_FULL if evidence.disk_was_full else evidence.status):
        return failure
    absent = [node for node in silent if node not in evidence.arrivals]
    known = dict(enumerate(evidence.hosts)) | {n: a.host for n, a in evidence.arrivals.items()}
    names = ", ".join(dict.fromkeys(known.get(n, "this machine") for n in absent or silent))
    if evidence.status is None:  # Whatever started the agents has vanished too.
        message = (
            f"The job's processes on {names} were lost: a host went down, they were killed, or "
            "the job folder's file system was full or out of reach."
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


def unwritable(status: int | None) -> Failure | None:
    """Return the failure behind an exit status which says that no record could be written."""
    outage = Failure(
        "lost",
        f"The file system that holds the job's folder failed for over {show_seconds(LONGEST)}.",
    )
    return {EXIT_DISK_FULL: disk_full(), EXIT_OUTAGE: outage}.get(status or 0)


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
