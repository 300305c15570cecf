"""The few things that a running job asks Slurm's commands to tell it or to do."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..spec.units import parse_seconds
from . import slurm_job

_FIELDS = ("State", "Reason", "PreemptTime", "RestartCnt", "TimeLeft")
# How Slurm's commands say that the controller, or the way to it, is down. These are whole phrases
# of Slurm's own, because a site's refusal is free text and may contain any single word.
UNREACHABLE = (
    "unable to contact slurm controller",
    "socket timed out on send/recv operation",
    "zero bytes were transmitted or received",
    "communication connection failure",
    "communication shutdown failure",
    "message send failure",
    "message receive failure",
    "unexpected message received",
    "unexpected missing socket error",
    "insane message length",
    "protocol authentication error",
    "invalid authentication credential",
    "connection forced closed by quiesce timeout",
    "in standby mode",
    "rate limit exceeded, please retry",
    "connection timed out",
    "connection refused",
    "connection reset by peer",
    "transport endpoint is not connected",
    "resource temporarily unavailable",
    "' timed out after ",  # Python's words for a command that never answered.
)


def query_environment() -> dict[str, str]:
    """Return the environment for Slurm's commands, without the user's options for them.

    Variables such as SQUEUE_*, SACCT_* and SCANCEL_* would filter or reshape the answers.
    """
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


@dataclass(frozen=True)
class Standing:
    """What squeue says about the job that this process is in."""

    state: str
    reason: str
    preempted: bool
    requeued: bool
    """Whether Slurm has put the job back in the queue since this attempt began."""
    deadline: float | None

    @property
    def cause(self) -> str | None:
        """Why Slurm is ending the job, as the kind of a Failure, or None if it is not.

        The signal cannot tell, because a cancel, a time limit and preemption all send SIGTERM.
        """
        if self.reason == "TimeLimit" or self.state == "TIMEOUT":
            return "timeout"
        if self.state == "CANCELLED":
            return "cancelled"
        if self.preempted:
            return "preempted"
        if self.state == "NODE_FAIL" or self.reason == "NodeDown":
            return "lost"
        if self.requeued:
            return "requeued"
        return "cancelled" if self.state == "COMPLETING" else None


def standing() -> Standing | None:
    """Ask squeue about this job. Return None if Slurm does not answer."""
    layout = ",".join(f"{name}:64|" for name in _FIELDS)
    answered, text = _run("squeue", "-h", "-t", "all", "-j", slurm_job.own_id(), "-O", layout)
    fields = [field.strip() for field in text.split("|")]
    if not answered or len(fields) <= len(_FIELDS) or not fields[3].isdecimal():
        return None
    try:
        deadline = time.time() + parse_seconds(fields[4])
    except ValueError:  # UNLIMITED, NOT_SET, or INVALID once it is past.
        deadline = None
    return Standing(
        fields[0],
        fields[1],
        fields[2][:1].isdigit(),
        int(fields[3]) > slurm_job.restarts(),
        deadline,
    )


def host_names() -> list[str]:
    """Return the names of this job's nodes, or none if scontrol cannot expand their list."""
    nodes = slurm_job.node_list()
    if "," not in nodes and "[" not in nodes:
        return [nodes]
    answered, text = _run("scontrol", "show", "hostnames", nodes)
    return text.split() if answered else []


def supervision() -> tuple[bool, bool]:
    """Return whether Slurm may signal every process, and whether it limits the sum of their RSS."""
    answered, text = _run("scontrol", "show", "config")
    settings = dict(re.findall(r"^(\w+) *= *(.*)$", text.lower(), re.MULTILINE)) if answered else {}
    by_cgroup = settings.get("proctracktype") == "proctrack/cgroup"
    signals_all = not by_cgroup or settings.get("signalchildrenprocesses") == "yes"
    return signals_all, "overmemorykill" in settings.get("jobacctgatherparams", "")


def requeue(is_wanted: Callable[[], bool]) -> str | None:
    """Put the job back in the queue. Return Slurm's refusal, or None if there is none.

    While the controller is down, this keeps trying for half an hour, as long as `is_wanted()`.
    """
    give_up = time.monotonic() + 1800
    while is_wanted():
        accepted, said = _run("scontrol", "requeue", slurm_job.own_id())
        if accepted or "pending" in said.lower():
            return None
        if time.monotonic() > give_up or not any(words in said.lower() for words in UNREACHABLE):
            return said
        time.sleep(5)
    return None


def cancel(*arguments: str) -> None:
    _run("scancel", *arguments)
