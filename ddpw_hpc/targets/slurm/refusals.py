"""Explaining a job that Slurm refuses, or accepts and would never start."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...spec.errors import DdpwError, UnschedulableError, did_you_mean
from ...spec.platform import Platform
from ...store.folder import Launch
from ...store.home import Home
from ..probe import Partition
from . import cluster, partition_fit, queue
from .partition_fit import Demand

# Reasons for waiting that the request alone causes, whatever else is queued.
_FOR_EVER = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(QOS|Assoc)(Max.*Per(Job|Node(Limit)?$)|Min)|MaxMemPerLimit"
)
_PER_USER = re.compile(r"QOSMax(GRES|Cpu|Memory|Node)PerUser")
_UNDECIDED = re.compile(r"None$|ReqNodeNotAvail")
"""The reasons that a job shows before the scheduler has compared it with the limits."""
_PATIENCE, _PATIENCE_IF_OVER_LIMIT = 1.0, 10.0
_TRUSTED_FOR = 3600.0
"""The seconds for which a request that passed `check_accepted` is not checked again.

The check can take a second, so a loop of submissions should make it only once.
"""


def _account(demand: Demand, said: str) -> str | None:
    if "account" not in said.lower().replace("accounting", ""):
        return None
    accounts = cluster.own_accounts()
    if not accounts or demand.account in accounts:
        return None
    what = f"you have no account {demand.account!r}" if demand.account else "it needs an account"
    hint = did_you_mean(demand.account or "", accounts) or f" Try account={accounts[0]!r}."
    return f"{what}. Yours: {', '.join(accounts)}.{hint}"


def _qos_limit(demand: Demand, qos: str | None) -> str | None:
    """Describe a limit of the QOS that this job exceeds by itself, or an unknown QOS, if any."""
    rows = cluster.accounting("qos", "format=Name,MaxWall,MaxTRES,MaxTRESPerUser")
    names = [row[0] for row in rows]
    if qos and names and qos not in names:
        return f"there is no QOS {qos!r}; there are {', '.join(names)}.{did_you_mean(qos, names)}"
    for name, wall, *limits in (
        row for row in rows if len(row) >= 4 and row[0] == (qos or "normal")
    ):
        if (most := cluster.minutes_in(wall)) and demand.minutes > most:
            return (
                f"{demand.minutes:g} minutes asked for, and the QOS {name!r} allows "
                f"{most:g}.\nTry timeout_min={most:g}."
            )
        wanted = {
            "node": (1, "nodes", "n_nodes"),
            "gres/gpu": (demand.gpus, "GPUs", "n_gpus_per_node"),
            "cpu": (demand.cpus, "CPUs", "n_cpus_per_node"),
        }
        for resource, limit in re.findall(r"([\w/]+)=([0-9]+)(?:,|$)", ",".join(limits)):
            each, noun, field = wanted.get(resource, (0, "", ""))
            if each * demand.nodes > int(limit):
                fewer = int(limit) // (1 if resource == "node" else demand.nodes)
                fix = f"{field}={fewer}" if fewer else "fewer nodes, or another QOS"
                return (
                    f"{each * demand.nodes} {noun} asked for in all, and the QOS {name!r} allows "
                    f"{limit}.\nTry {fix}."
                )
    return None


def explained(platform: Platform, chosen: Mapping[str, Any], said: str) -> UnschedulableError:
    """Return the error for a job that sbatch refused, with the cause if that can be found.

    Slurm answers "not available" alike for too many GPUs, too many CPUs and too much memory.
    """
    demand, why = Demand.of(platform, chosen), None
    if "(connect failure)" not in said and "clusters" not in chosen:
        with suppress(DdpwError):
            why = partition_fit.explain(demand, chosen.get("partition"), cluster.probe())
            why = why or _account(demand, said)
            why = why or (_qos_limit(demand, chosen.get("qos")) if "qos" in said.lower() else None)
    return UnschedulableError(
        {platform.target: f"{why or 'the job was not accepted.'}\nSlurm said: {said}"}
    )


def check_accepted(launch: Launch, chosen: Mapping[str, Any]) -> None:
    """Withdraw a job that would stay pending for ever, and raise UnschedulableError for it."""
    platform, handle = launch.job.platform, launch.handle()
    demand = Demand.of(platform, chosen)
    if not handle or not handle.slurm_id or queue.route(handle.cluster):
        return
    # Slurm gives one reason for waiting, so these options hide the reason that is looked for.
    hiding = [name for name in ("hold", "dependency", "begin") if name in chosen]
    where = [*map(chosen.get, ("partition", "qos")), handle.cluster]
    key = repr((platform.target, demand, where, hiding))
    passed = Home.default().path / "passed" / hashlib.sha256(key.encode()).hexdigest()[:16]
    with suppress(OSError):
        if time.time() - passed.stat().st_mtime < _TRUSTED_FOR:
            return
    try:
        waiting = _waiting(launch, handle.slurm_id, demand)
        why = waiting and _never(demand, waiting)
    except DdpwError:  # Nothing was learnt, so the next such request is checked again.
        return
    if not waiting or not why:
        with suppress(OSError):
            passed.parent.mkdir(exist_ok=True)
            passed.touch()
    elif (
        queue.ask("scancel", "--state=PENDING", handle.slurm_id).ok and not launch.latest_attempts()
    ):
        (launch.path / "handle.json").unlink()
        said = (
            f"Slurm accepted the job, but would never have started it ({waiting.reason}), so it "
            "was withdrawn."
        )
        raise UnschedulableError({platform.target: f"{why}\n{said}"})


@dataclasses.dataclass(frozen=True)
class _Pending:
    """Why and where a job waits, and the cluster's partitions at that time."""

    reason: str
    partitions: str
    qos: str
    known: list[Partition]


def _waiting(launch: Launch, job: str, demand: Demand) -> _Pending | None:
    """Return why a job is pending once the scheduler has looked at it, or None if it is not.

    Only the scheduler knows whether a QOS lifts a partition's limit, so a job that seems to exceed
    one is given longer. Raise DdpwError if Slurm does not answer, or leaves that job undecided.
    """
    start, known = time.monotonic(), None
    while True:
        reply = queue.ask(
            "squeue", "--noheader", "--states=PENDING", f"--jobs={job}", "--format=%r|%P|%q"
        )
        if not reply.ok:
            raise DdpwError(reply.error)
        fields = reply.out.partition("\n")[0].rsplit("|", 2)
        if len(fields) < 3:
            return None
        (reason, partitions, qos), waited = fields, time.monotonic() - start
        if reason != "None" or waited >= _PATIENCE:
            known = known or cluster.probe()
            if not (_UNDECIDED.match(reason) and _over_limit(demand, partitions, known)):
                return _Pending(reason, partitions, qos, known)
            if waited >= _PATIENCE_IF_OVER_LIMIT:
                raise DdpwError("The scheduler has not looked at the job.")
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            if any(name.endswith(".log") for name in launch.names()):
                return None
            time.sleep(0.02)


def _over_limit(demand: Demand, names: str, known: list[Partition]) -> bool:
    asked = [partition for partition in known if partition.name in names.split(",")]
    return bool(asked) and all(partition_fit.policy_refusal(demand, p) for p in asked)


def _never(demand: Demand, job: _Pending) -> str | None:
    """Return why a pending job can never start, or None if it may."""
    reason, partitions, qos, known = job.reason, job.partitions, job.qos, job.known
    if _PER_USER.match(reason):
        return _qos_limit(demand, qos)
    if _FOR_EVER.match(reason) or reason == "PartitionNodeLimit":
        why = partition_fit.explain(demand, partitions, known) or _qos_limit(demand, qos)
        # PartitionNodeLimit is also what drained nodes cause, and those come back.
        return why or (
            None
            if reason == "PartitionNodeLimit"
            else "it passes a limit of its partition, account or QOS."
        )
    # Sites rewrite types and features on submission, so only the sizes are checked.
    sizes = dataclasses.replace(demand, gpu_type=None, constraint=None)
    asked = [
        partition
        for partition in known
        if partition.name in partitions.split(",") and partition.nodes
    ]
    typed = any(demand.gpu_type in partition.gpus() for partition in asked)
    sizes = dataclasses.replace(sizes, gpu_type=demand.gpu_type if typed else None)
    if asked and all(partition_fit.hardware_refusal(sizes, partition) for partition in asked):
        return partition_fit.explain(sizes, partitions, known)
    return None
