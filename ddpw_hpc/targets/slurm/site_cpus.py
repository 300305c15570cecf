"""Whether a site gives a job its CPUs without being asked for them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from ...spec.platform import Platform
from . import cluster, queue


def _given(
    config: Mapping[str, str], partition: Mapping[str, str], gpus: int
) -> tuple[float, bool]:
    """Return the CPUs that a node gives a job that asks for none, and whether a rule says so."""
    whole = (
        partition.get("OverSubscribe") == "EXCLUSIVE"
        or partition.get("Exclusive") in ("NODE", "TOPO")
        or partition.get("ExclusiveTopo") == "YES"
        or config.get("SelectType") == "select/linear"
    )
    if whole:
        return math.inf, True
    defaults = f"{partition.get('JobDefaults')} {config.get('JobDefaults')}"
    each = re.search(r"DefCpuPerGPU=([0-9]+)", defaults, re.IGNORECASE)
    return (int(each[1]) * gpus, True) if each and gpus else (1, False)


def provides(platform: Platform, chosen: Mapping[str, Any], least: int) -> bool:
    """Whether a job with these sbatch options gets at least `least` CPUs by the site's own rules.

    The rules are a default for each GPU, and whole nodes. Any request for CPUs would cancel the
    first. The answer is False if this machine has no Slurm to ask.
    """
    if chosen.get("exclusive", os.environ.get("SBATCH_EXCLUSIVE")) in (
        True,
        "",
        "exclusive",
        "topo",
    ):
        return True
    other = chosen.get("clusters") or os.environ.get("SBATCH_CLUSTERS")
    if not (config := queue.configuration(other)):
        return False
    names = str(chosen.get("partition") or os.environ.get("SBATCH_PARTITION", "")).split(",")
    asked = [
        row
        for row in cluster.partition_rows(queue.shown("partition", other))
        if row["PartitionName"] in names or (names == [""] and row.get("Default") == "YES")
    ]
    given = [_given(config, row, _gpus(platform, chosen)) for row in asked or [{}]]
    return any(by_rule for _, by_rule in given) and all(count >= least for count, _ in given)


def _gpus(platform: Platform, chosen: Mapping[str, Any]) -> int:
    """Return the fewest GPUs that a node will have, going by what Slurm is really asked for."""
    each = cluster.gpus_in(str(chosen.get("gres"))) or cluster.gpus_in(
        f"gpu:{chosen.get('gpus-per-node')}"
    )
    asked = "gpu" in str(chosen.get("gres")) or any(name.startswith("gpus") for name in chosen)
    return sum(each.values()) or max(platform.n_gpus_per_node, 1) * asked


def binds_tasks(chosen: Mapping[str, Any]) -> bool:
    """Whether the site may bind a Slurm task to fewer CPUs than its step has."""
    return "affinity" in queue.configuration(chosen.get("clusters")).get("TaskPlugin", "")
