"""The few things that a running job asks of Slurm about itself."""

from __future__ import annotations

import os
import subprocess
import time
from dataclasses import dataclass

from ..lifecycle.verdict import interruption
from ..spec.platform import Platform
from ..spec.units import parse_seconds
from ..store.schema import Failure

_FIELDS = ("State", "Reason", "PreemptTime", "RestartCnt", "TimeLeft")
# How Slurm's commands say that the controller, or the way to it, is down.
UNREACHABLE = (
    "unable to contact",
    "timed out",
    "zero bytes",
    "connect",
    "temporarily",
    "authentication",
)


def query_environment() -> dict[str, str]:
    """The user's SQUEUE_*, SACCT_* and SCANCEL_* variables would filter or reshape the answers."""
    prefixes = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def _run(*command: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            env=query_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stderr if done.returncode else done.stdout).strip()


def own_id() -> str:
    """An array's last task has the array's own number, which would address all its tasks."""
    task = os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}" if task else os.environ["SLURM_JOB_ID"]


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


@dataclass(frozen=True)
class Standing:
    state: str
    reason: str
    preempted: bool
    requeued: bool
    """Whether Slurm has put the job back in the queue since this attempt began."""
    deadline: float | None

    def interruption(self, platform: Platform) -> Failure | None:
        """SIGTERM looks the same for a cancel, a time-out and preemption. This tells them apart."""
        if self.reason == "TimeLimit" or self.state == "TIMEOUT":
            kind = "timeout"
        elif self.state == "CANCELLED":
            kind = "cancelled"
        elif self.preempted:
            kind = "preempted"
        elif self.state == "NODE_FAIL" or self.reason == "NodeDown":
            kind = "lost"
        elif self.requeued:
            kind = "requeued"
        elif self.state == "COMPLETING":
            kind = "cancelled"
        else:
            return None
        return interruption(kind, platform)


def standing() -> Standing | None:
    """None if Slurm does not answer."""
    layout = ",".join(f"{name}:64|" for name in _FIELDS)
    answered, text = _run("squeue", "-h", "-t", "all", "-j", own_id(), "-O", layout)
    fields = [field.strip() for field in text.split("|")]
    if not answered or len(fields) <= len(_FIELDS) or not fields[3].isdecimal():
        return None
    try:
        deadline = time.time() + parse_seconds(fields[4])
    except ValueError:  # UNLIMITED, NOT_SET, or INVALID once it is past.
        deadline = None
    return Standing(
        fields[0], fields[1], fields[2][:1].isdigit(), int(fields[3]) > restarts(), deadline
    )


def host_names() -> list[str]:
    nodes = os.environ.get("SLURM_JOB_NODELIST", "")
    if "," not in nodes and "[" not in nodes:
        return [nodes]
    answered, text = _run("scontrol", "show", "hostnames", nodes)
    return text.split() if answered else []


def requeue() -> str | None:
    """Put the job back in the queue, outlasting a controller that is down. Returns any refusal."""
    give_up = time.monotonic() + 1800
    while True:
        accepted, said = _run("scontrol", "requeue", own_id())
        if accepted or "pending" in said.lower():
            return None
        if time.monotonic() > give_up or not any(words in said.lower() for words in UNREACHABLE):
            return said
        time.sleep(5)


def cancel(*arguments: str) -> None:
    _run("scancel", *arguments)
