"""Fitting the processes that a script launches into the allocation that it asks for."""

from __future__ import annotations

import re
from typing import Any

from ....spec.messages import plural
from .launch import Launch
from .resources import Allocation


def fields(held: Allocation, launch: Launch | None, notes: list[str]) -> dict[str, Any]:
    """Return the numbers of nodes, ranks and CPUs, noting where they cannot be the script's.

    If the script launches nothing, several tasks become ranks, and a lone one gets a rank per GPU.
    """
    ranks = launch.ranks if launch else held.tasks if held.tasks > 1 else held.gpus or 1
    options = held.fields["slurm_additional_parameters"] or {}
    in_tasks = not launch or "srun" in launch.launchers
    task_cpus = held.task_cpus
    cpus = held.tasks * (task_cpus or 1)
    if options.get("exclusive") is True:
        # srun holds a task to the CPUs that are named for it. Anything else has the whole node.
        task_cpus = (launch and launch.task_cpus) or task_cpus
        cpus = (launch.tasks if launch else held.tasks) * (task_cpus or 0) * in_tasks
    elif "cpus-per-gpu" in options or (not task_cpus and cpus <= ranks):
        if cpus < ranks and "cpus-per-gpu" not in options:
            notes.append(
                f"no CPUs are asked for. Unless the site has a rule, each of the {ranks} ranks on "
                f"a node gets one, where the script got {cpus} in all."
            )
        cpus = 0
    if launch:
        notes += _differences(held, launch, cpus)
    return {
        "n_nodes": launch.nodes if launch else held.nodes,
        "n_procs_per_node": ranks if launch or held.tasks > 1 else None,
        "n_cpus_per_node": cpus or None,
    }


def _differences(held: Allocation, launch: Launch, cpus: int) -> list[str]:
    found = []
    if launch.nodes != held.nodes:
        found.append(
            f"the script holds {plural(held.nodes, 'node')} and starts its program on "
            f"{launch.nodes}, so the profile asks for {launch.nodes}."
        )
    if launch.ranks == 1 and held.gpus > 1 and launch.program[0] != "--":
        found.append(
            f"one process has all {held.gpus} GPUs of a node, as in the script. If the program "
            f"starts a rank for each GPU itself, as Lightning does, add --procs {held.gpus}."
        )
    if launch.tasks > 1 and held.task_gpus < held.gpus and "srun" in launch.launchers:
        found.append(
            f"each task saw only {plural(held.task_gpus, 'GPU')}, but each rank sees all "
            f"{held.gpus} of its node. The program must choose its GPU by LOCAL_RANK."
        )
    told = launch.task_cpus or held.task_cpus
    counted = launch.tasks if "srun" in launch.launchers else held.tasks
    if counted != launch.ranks or (told and cpus and told != cpus // launch.ranks):
        found.append(
            "SLURM_NTASKS, SLURM_PROCID and SLURM_CPUS_PER_TASK describe the ranks and their "
            f"CPUs, not the script's tasks. A node has {plural(launch.ranks, 'rank')}"
            + (f" with {plural(max(1, cpus // launch.ranks), 'CPU')} each." if cpus else ".")
        )
    return found


def script_variables(held: Allocation, chosen: dict[str, Any], setup: list[str]) -> list[str]:
    """Return the commands that give Slurm's variables the values that these setup lines expect."""
    nodes, cpus = chosen["n_nodes"], chosen["n_cpus_per_node"]
    ours = {
        "SLURM_NTASKS": nodes,
        "SLURM_NPROCS": nodes,
        "SLURM_NTASKS_PER_NODE": 1,
        "SLURM_CPUS_PER_TASK": (cpus or 0) // (chosen["n_procs_per_node"] or held.gpus or 1),
        "SLURM_GPUS_PER_TASK": None,
    }
    return [
        f"{name}={held.variables[name]}" if name in held.variables else f"unset {name}"
        for name, value in ours.items()
        if str(value) != str(held.variables.get(name))
        and any(re.search(rf"\b{name}\b", command) for command in setup)
    ]
