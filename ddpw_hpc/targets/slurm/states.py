"""Parsing Slurm's answers. They use explicit text formats, as `--json` changes between releases."""

from __future__ import annotations

import re
from dataclasses import dataclass

SQUEUE_FORMAT = ",".join(
    f"{name}:|"
    for name in (
        "ArrayJobID",
        "ArrayTaskID",
        "State",
        "exit_code",
        "StartTime",
        "Reason",
        "Command",
    )
)
SACCT_FORMAT = "JobID,State,ExitCode"

# The final states, and what each says was done to the job. Any other state is not final: among them
# CONFIGURING, SUSPENDED, COMPLETING, SPECIAL_EXIT, and whatever a later release may add.
FINAL: dict[str, str | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "lost",
    "BOOT_FAIL": "lost",
    "OUT_OF_MEMORY": "memory",
}
WAITING = frozenset(
    {
        "PENDING",
        "REQUEUED",
        "REQUEUE_HOLD",
        "REQUEUE_FED",
        "RESV_DEL_HOLD",
        "SPECIAL_EXIT",
        "EXPEDITING",
    }
)

# The first match wins.
_REASONS = (
    ("Priority", "Jobs of higher priority are ahead of it."),
    ("Resources", "It is next in line, and waits for nodes to become free."),
    ("DependencyNever", "A job that it depends on has failed, so it will never start."),
    ("Dependency", "It waits for another job to end."),
    (
        "BeginTime",
        "Its earliest start has not come. After a requeue, Slurm waits about two minutes.",
    ),
    ("JobHeldUser", "You have put it on hold; `scontrol release` lets it go."),
    ("JobHeld|.*held", "It is on hold."),
    (
        "ReqNodeNotAvail|NodeDown|Nodes.required",
        "Nodes that it needs are down, drained or reserved, perhaps for maintenance.",
    ),
    ("Reservation", "It waits for its reservation."),
    (
        "PartitionTimeLimit",
        "It asks for more time than the partition allows, so it will not start.",
    ),
    (
        "PartitionNodeLimit|PartitionConfig|BadConstraints",
        "The partition has no nodes that fit the request.",
    ),
    ("Partition(Down|Inactive)", "The partition is not accepting work."),
    ("Invalid(Account|QOS)", "Its account or QOS is not valid."),
    (
        "(QOS|Assoc|Max).*PerJob",
        "It asks for more than one job may have under your account or QOS.",
    ),
    (
        "QOS|Assoc|Max",
        "A limit of your account or QOS is reached. It can start when other jobs end.",
    ),
    ("JobArrayTaskLimit", "As many workers as were asked for are running already."),
    ("None$", "The scheduler has not looked at it yet."),
)


@dataclass(frozen=True)
class Row:
    """One job, or some tasks of an array."""

    id: str
    state: str
    exit_code: int = 0
    signal: int = 0
    start: str = ""
    """When it started, or is expected to; empty if Slurm has no estimate."""
    reason: str = ""
    command: str = ""

    @property
    def is_final(self) -> bool:
        return self.state in FINAL


def _exit(text: str) -> tuple[int, int]:
    """Return the exit code and signal in `CODE:SIGNAL`, or in an older squeue's raw wait status."""
    match = re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,3}))?", text)
    if not match:
        return 0, 0
    number = int(match[1])
    return (number, int(match[2])) if match[2] else (number >> 8 & 255, number & 127)


def _state(text: str) -> str:
    """Return the bare state: `CANCELLED` for `CANCELLED by 1000` or a truncated `CANCELLED+`."""
    return text.partition(" ")[0].rstrip("+")


def parse_squeue(text: str) -> list[Row]:
    """Return the rows in squeue's output, skipping lines such as `CLUSTER: name` or a banner."""
    rows = []
    for line in text.split("\n"):
        fields = [field.strip() for field in line.strip().removesuffix("|").split("|", 6)]
        if len(fields) == 7 and re.fullmatch("[0-9]+", fields[0]) and fields[2]:
            job, _, state, status, start, reason, command = fields
            start = start.replace("T", " ") if start[:1].isdigit() else ""
            rows.append(Row(job, _state(state), *_exit(status), start, reason, command))
    return rows


def parse_sacct(text: str) -> list[Row]:
    rows = []
    for line in text.split("\n"):
        fields = [field.strip() for field in line.split("|")]
        job = re.fullmatch(r"([0-9]+)(_[^.]+)?", fields[0])  # Not a step, such as `12.batch`.
        if job and len(fields) >= 3 and fields[1]:
            rows.append(Row(job[1], _state(fields[1]), *_exit(fields[2])))
    return rows


def parse_submission(text: str) -> tuple[str, str | None] | None:
    """Return the id and cluster that `sbatch --parsable` printed, ignoring site plugins' output."""
    found = re.findall(
        r"^(?:Submitted batch job )?([0-9]+)(?:;(\S+)| on cluster (\S+))?\s*$", text, re.M
    )
    return (found[-1][0], found[-1][1] or found[-1][2] or None) if found else None


def why_waiting(row: Row) -> str:
    words = next(
        (text for pattern, text in _REASONS if re.match(pattern, row.reason)), "It is in the queue."
    )
    estimate = (
        f"Slurm expects it to start at {row.start}."
        if row.start
        else "Slurm has no estimate of its start yet."
    )
    return f"{words} (Slurm's reason: {row.reason}.) {estimate}"
