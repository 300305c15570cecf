"""A commented configuration to start from, filled in from what this machine can see."""

from __future__ import annotations

import json
import os
import shutil

from ...machine import gpus
from ...targets.probe import Partition
from ...targets.slurm import cluster

_HEAD = """\
# Settings for ddpw. Flags and Platform arguments win over this file.
# Remove the # before a line to use it, and try the result with `ddpw doctor`.
"""
_TARGET = """
# The target for `--target slurm` and device="slurm". Give another name to each further cluster.
[targets.slurm]
# partition = {partition}  # or "auto". There are: {partitions}
# account = {account}{accounts}
# qos = "normal"
# gpu_request = "gpus-per-node"  # or "gres", "gpus" or "none"
# omit = ["mem"]  # directives that the site refuses
# setup = {setup}
# env = {{ NCCL_SOCKET_IFNAME = "ib0" }}
# job_root = "$SCRATCH/ddpw"  # a folder that all nodes share
# poll_interval = 30  # the least seconds between queries to Slurm
# allow_preemptible = true  # lets partition = "auto" choose a preemptible one
"""


def text() -> str:
    count = len(gpus.visible())
    size = (
        f"n_gpus_per_node = {count}" if count else "n_procs_per_node = 2  # no GPU was found here"
    )
    local = (
        "\n# Use a profile with `--profile NAME` or "
        f"Platform.from_profile(NAME).\n[profiles.here]\n{size}\n"
    )
    if not shutil.which("sbatch"):
        return (
            f"{_HEAD}\n# Slurm was not found here. For a cluster, run `ddpw join HOST`, or "
            f"`ddpw init` on its login node.\n{local}"
        )
    partitions, accounts = cluster.probe(), cluster.own_accounts()
    partitions.sort(key=lambda partition: (partition.preemptible, not partition.is_default))
    modules = [
        f"module load {name}" for name in os.environ.get("LOADEDMODULES", "").split(":") if name
    ]
    target = _TARGET.format(
        partition=json.dumps(partitions[0].name if partitions else "gpu"),
        partitions=", ".join(partition.name for partition in partitions),
        account=json.dumps(accounts[0] if accounts else "my-project"),
        accounts=f"  # yours: {', '.join(accounts)}" if accounts else "",
        setup=json.dumps(modules or ["module load cuda"]),
    )
    return _HEAD + target + local + next((_gpu_profile(p) for p in partitions if p.gpus()), "")


def _gpu_profile(partition: Partition) -> str:
    node = max(partition.nodes, key=lambda node: node.gpu_count(None))
    share = node.gpu_count(None)
    kinds = ", ".join(filter(None, sorted(partition.gpus())))
    return f"""
# One GPU, with its share of a node's CPUs and memory.
[profiles.gpu]
target = "slurm"
partition = {json.dumps(partition.name)}
n_gpus_per_node = 1
n_cpus_per_node = {max(1, node.cpus // share)}
mem_per_node = {max(1, int(node.memory // share))}
timeout_min = {int(min(60, partition.max_minutes or 60))}
""" + (
        f"# gpu_type = {json.dumps(kinds.partition(',')[0])}  # there are: {kinds}\n"
        if kinds
        else ""
    )
