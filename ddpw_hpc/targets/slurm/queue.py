"""Asking Slurm about jobs: rarely, and with one query for all of them."""

from __future__ import annotations

import hashlib
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from ...machine import processes
from ...machine.slurm_commands import query_environment
from ...spec.errors import StoreError
from ...store import mirror, records
from ...store.home import Home
from ...transport import here
from . import states
from .states import Row

_TIMEOUT = 60.0


@dataclass(frozen=True)
class Answer:
    """The parsed result of one squeue call."""

    asked: float
    """When the question was put."""
    received: float
    rows: list[Row]
    error: str | None = None
    """Why squeue gave no answer. An error says nothing about the state of any job."""


@dataclass(frozen=True)
class _Said:
    """The raw result of one squeue call, in the form in which processes share it on disk."""

    asked: float
    received: float
    text: str
    error: str | None


_lock = threading.RLock()
_answers: dict[str | None, Answer] = {}
_shown: dict[tuple[str, str | None], str] = {}


def ask(*command: str) -> here.Reply:
    return here.run(command, query_environment(), _TIMEOUT)


def shown(subject: str, cluster: str | None = None) -> str:
    """Return what `scontrol show` says of the cluster's setup, or nothing if Slurm is silent.

    An answer is kept for the life of this process.
    """
    with _lock:
        if not _shown.get((subject, cluster)):
            where = [f"--clusters={cluster}"] if cluster else []
            layout = ["--all", "--oneliner"] if subject == "partition" else []
            _shown[subject, cluster] = ask("scontrol", *where, *layout, "show", subject).out
        return _shown[subject, cluster]


def configuration(cluster: str | None = None) -> dict[str, str]:
    """Return the settings of slurm.conf by name, or none if Slurm is silent."""
    return dict(re.findall(r"^(\w+) *= *(\S+)", shown("config", cluster), re.MULTILINE))


def own_cluster() -> str | None:
    """Return the name of the cluster that commands reach by default, or None if it is silent."""
    return configuration().get("ClusterName")


def federation() -> list[str]:
    """Return the clusters that share job ids and dependencies with the default one."""
    return re.findall(r"^(?:Self|Sibling): *([^:\s]+)", shown("federation"), re.MULTILINE)


def route(cluster: str | None) -> list[str]:
    """Return the option that sends a command to `cluster`, if that is not the default cluster.

    Clusters may share a home folder, and one cluster knows nothing of another's jobs.
    """
    return [f"--clusters={cluster}"] if cluster and cluster != own_cluster() else []


def jobs(cluster: str | None, max_age: float, *, shared: bool = False) -> Answer:
    """Return all of this user's jobs, from an answer that is less than `max_age` seconds old.

    No job is named, because squeue would fail for one that Slurm has forgotten. With `shared`, an
    answer given to another process of this user on this machine will do as well.
    """
    with _lock:
        answer = _answers.get(cluster)
        if answer is None or time.time() - answer.received >= max_age:
            said = _shared(cluster, max_age) if shared else _query(cluster)
            answer = Answer(said.asked, said.received, states.parse_squeue(said.text), said.error)
            _answers[cluster] = answer
        return answer


def _query(cluster: str | None) -> _Said:
    asked = time.time()
    if cluster and own_cluster() is None:
        reply = here.Reply(1, "", "the controller does not answer")
    else:
        everything = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}")
        reply = ask("squeue", *route(cluster), *everything, f"--Format={states.SQUEUE_FORMAT}")
    return _Said(
        asked, time.time(), reply.out, None if reply.ok else reply.error or "squeue failed"
    )


def _shared(cluster: str | None, max_age: float) -> _Said:
    key = repr((processes.host(), cluster, os.environ.get("SLURM_CONF"), states.SQUEUE_FORMAT))
    name, said = hashlib.sha256(key.encode()).hexdigest()[:16], None
    with suppress(StoreError):  # On a full disk, each process asks for itself.
        folder = Home.default().area("queue")
        with mirror.locked(folder, name):
            with suppress(StoreError):
                said = records.read(folder / name, _Said)
            if said is None or not 0 <= time.time() - said.received < max_age:
                said = _query(cluster)
                records.write(folder / name, said)
    return said or _query(cluster)


def history(cluster: str | None, job: str) -> list[Row]:
    """Return sacct's rows for a job that has left squeue. There are none without accounting."""
    layout = f"--format={states.SACCT_FORMAT}"
    reply = ask(
        "sacct",
        *route(cluster),
        "--noheader",
        "--parsable2",
        "--allocations",
        f"--jobs={job}",
        layout,
    )
    return [row for row in states.parse_sacct(reply.out) if row.id == job]
