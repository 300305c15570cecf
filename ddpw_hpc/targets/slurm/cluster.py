"""What a cluster has: its partitions, their limits, and their nodes."""

from __future__ import annotations

import re
from collections import Counter

from ...spec.errors import DdpwError
from ...spec.units import parse_seconds
from ..probe import Node, Partition
from . import queue

_NODE_FORMAT = ",".join(
    f"{name}:|"
    for name in (
        "NodeList",
        "PartitionName",
        "StateLong",
        "CPUsState",
        "Memory",
        "Gres",
        "GresUsed",
        "Features",
    )
)
_USABLE = ("idle", "mixed", "allocated", "completing", "planned")


def gpus_in(text: str) -> dict[str, int]:
    """Count GPUs by type in `gpu:a100:4(S:0-1),shard:8`, `gpu:2` or `gpu:(null):1(IDX:0)`."""
    found: Counter[str] = Counter()
    counted = re.sub(r"(?<![0-9])\(CNT:([0-9]+)\)", r":\1", text)  # GPUs with no device file.
    for item in re.sub(r"\([^)]*\)", "", counted).split(","):
        name, *parts = item.replace(":no_consume", "").split(":")
        if name == "gpu" and parts and re.fullmatch("[0-9]+", parts[-1]):
            found[parts[0] if len(parts) > 1 else ""] += int(parts[-1])
    return dict(found)


def parse_nodes(text: str) -> dict[str, list[Node]]:
    """Return the nodes in sinfo's output, by partition."""
    nodes: dict[str, list[Node]] = {}
    for line in text.split("\n"):
        fields = [part.strip() for part in line.split("|")]
        cpus = (
            re.fullmatch(r"[0-9]+/([0-9]+)/[0-9]+/([0-9]+)", fields[3])
            if len(fields) >= 8
            else None
        )
        memory = re.match("[0-9]+", fields[4]) if cpus else None
        if cpus and memory:
            name, partition, state, _, _, total, used, features = fields[:8]
            gpus, taken = gpus_in(total), gpus_in(used)
            usable = state.rstrip("~#-+") in _USABLE
            free = {
                kind: max(count - taken.get(kind, 0), 0) * usable for kind, count in gpus.items()
            }
            named = frozenset(features.split(",")) - {"(null)", ""}
            node = Node(
                name, int(cpus[2]), int(memory[0]) / 1024, gpus, named, int(cpus[1]) * usable, free
            )
            nodes.setdefault(partition.rstrip("*"), []).append(node)
    return nodes


def minutes_in(text: str) -> float | None:
    """Return a Slurm time limit in minutes, or None for UNLIMITED and the like."""
    try:
        return parse_seconds(text) / 60
    except ValueError:
        return None


def partition_rows(text: str) -> list[dict[str, str]]:
    """Return each partition's settings in the output of `scontrol --oneliner show partition`."""
    lines = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in text.split("\n"))
    return [row for row in lines if "PartitionName" in row]


def parse_partitions(text: str, nodes: dict[str, list[Node]]) -> list[Partition]:
    rows = partition_rows(text)

    def number(row: dict[str, str], key: str) -> int | None:
        return int(row[key]) if re.fullmatch("[0-9]+", row.get(key, "")) else None

    top = max((number(row, "PriorityTier") or 0 for row in rows), default=0)
    return [
        Partition(
            name=row["PartitionName"],
            nodes=nodes.get(row["PartitionName"], []),
            is_default=row.get("Default") == "YES",
            state=row.get("State", "UP"),
            # Every partition shows the cluster's mode, but only a higher tier can preempt.
            preemptible=row.get("PreemptMode", "OFF") not in ("OFF", "GANG")
            and (number(row, "PriorityTier") or 0) < top,
            max_minutes=minutes_in(row.get("MaxTime", "")),
            max_nodes=number(row, "MaxNodes"),
            accounts=None
            if row.get("AllowAccounts", "ALL") == "ALL"
            else row["AllowAccounts"].split(","),
        )
        for row in rows
    ]


def probe() -> list[Partition]:
    replies = (
        queue.ask("scontrol", "--oneliner", "show", "partition"),
        queue.ask("sinfo", "--noheader", "--Node", f"--Format={_NODE_FORMAT}"),
    )
    for reply in replies:
        if not reply.ok:
            raise DdpwError(f"Slurm cannot be asked about the cluster: {reply.error}")
    return parse_partitions(replies[0].out, parse_nodes(replies[1].out))


def accounting(*arguments: str) -> list[list[str]]:
    """Return the rows of `sacctmgr show`. There are none on a cluster without accounting."""
    reply = queue.ask("sacctmgr", "--noheader", "--parsable2", "show", *arguments)
    return [line.split("|") for line in reply.out.splitlines()] if reply.ok else []


def own_accounts() -> list[str]:
    import getpass

    return sorted(
        {
            row[0]
            for row in accounting("associations", f"user={getpass.getuser()}", "format=Account")
        }
    )
