"""What Slurm's environment variables tell a process about the Slurm job that it is in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

# These describe the user's own Slurm tasks, and srun would take them as a request for ours.
_PER_TASK = re.compile(
    r"SRUN_.*|SLURM_(NTASKS.*|NPROCS|CPUS_PER_(TASK|GPU)|TRES_PER_TASK|GPUS|GPUS_PER_.*|GRES"
    r"|(CPU|GPU|TRES)_BIND.*|DISTRIBUTION|STEP.*|PTY_.*|EXPORT_ENV)"
)
TASK_COUNT = "SLURM_NTASKS"
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE")


def job_id() -> str | None:
    """Return the number of the Slurm job that this process is in, or None outside of one."""
    return os.environ.get("SLURM_JOB_ID")


def array_id() -> str | None:
    return os.environ.get("SLURM_ARRAY_JOB_ID")


def array_index() -> int:
    """Return this job's index in its job array, or 0 if it is in none."""
    return int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))


def submitted_id() -> str:
    """Return the id that sbatch printed, which all members of a job array share."""
    return array_id() or os.environ["SLURM_JOB_ID"]


def own_id() -> str:
    """Return an id that addresses this job alone.

    The last member of an array has the array's own number, which would address all members.
    """
    return f"{array_id()}_{array_index()}" if array_id() else submitted_id()


def cluster() -> str | None:
    return os.environ.get("SLURM_CLUSTER_NAME")


def restarts() -> int:
    """Return how often Slurm had requeued the job when this process started."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def node_list() -> str:
    """Return the job's nodes in Slurm's short form, such as `n[1-3]`."""
    return os.environ.get("SLURM_JOB_NODELIST", "")


def node_name() -> str | None:
    """Return Slurm's name for this node, which may differ from its host name."""
    return os.environ.get("SLURMD_NODENAME")


def cpus_here() -> int | None:
    """Return how many CPUs Slurm has given to this process's step on this node."""
    return int(os.environ.get("SLURM_CPUS_ON_NODE") or 0) or None


def divide_cpus(parts: int) -> None:
    """Make Slurm's variables in this process show one of so many parts of the step's CPUs."""
    os.environ.pop("SLURM_TRES_PER_TASK", None)
    for name in {"SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"} & os.environ.keys():
        os.environ[name] = str(max(int(os.environ[name] or 0) // parts, 1))


def in_step() -> bool:
    """Whether srun has started this process or one of its ancestors."""
    return "SLURM_STEP_ID" in os.environ


def task_index() -> int:
    """Return which of srun's tasks this process belongs to."""
    return int(os.environ["SLURM_PROCID"])


def in_own_allocation() -> bool:
    """Whether this process is in a Slurm job of the user's own, as opposed to one of ours."""
    return job_id() is not None and "DDPW_JOB_ID" not in os.environ


def started_per_rank() -> bool:
    """Whether the user's own srun has started several copies of this process."""
    several = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    # Under `srun --pty`, only the first task has the user's shell.
    return in_own_allocation() and several and "SLURM_PTY_PORT" not in os.environ


@dataclass(frozen=True)
class Step:
    """The run of srun that started this process, and this process's place in it."""

    tasks: int
    """The number of tasks on all nodes together."""
    nodes: int
    task: int
    """This task's number among all tasks."""
    node: int
    """The number of this task's node."""
    local_task: int
    """This task's number on its node."""
    local_tasks: int
    """The number of tasks on this task's node."""
    identity: tuple[str | None, ...]
    """Values that all tasks of this step have in common, and no other step has."""

    def place_variables(self) -> dict[str, str]:
        """Return the variables that say on which node this task is, and where on that node."""
        return {"SLURM_NODEID": str(self.node), "SLURM_LOCALID": str(self.local_task)}


def step() -> Step:
    numbers = ("STEP_NUM_TASKS", "STEP_NUM_NODES", "PROCID", "NODEID", "LOCALID")
    tasks, nodes, task, node, local_task = (int(os.environ[f"SLURM_{name}"]) for name in numbers)
    names = ("JOB_ID", "STEP_ID", "RESTART_COUNT", "SRUN_COMM_PORT", "CLUSTER_NAME")
    identity = tuple(os.environ.get(f"SLURM_{name}") for name in names)
    each = _per_node("SLURM_STEP_TASKS_PER_NODE")
    local_tasks = each[node] if node < len(each) else tasks // nodes
    return Step(tasks, nodes, task, node, local_task, local_tasks, identity)


def _per_node(variable: str) -> list[int]:
    """Return a number for each node, from a variable that reads like `8(x2),4`."""
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", os.environ.get(variable, ""))
    return [int(number) for number, times in runs for _ in range(int(times or 1))]


def as_task(rank: int, nodes: int, per_node: int) -> dict[str, str]:
    """Return the variables that srun would set if it had started this rank as a task.

    Slurm's one task on each node is our guard, but scripts expect a task for each rank. The
    SLURM_JOB_* and SLURM_STEP_* variables, which our own code reads, stay true. Outside of Slurm,
    the result is empty.
    """
    values: dict[str, object] = {
        TASK_COUNT: nodes * per_node,
        "SLURM_NPROCS": nodes * per_node,
        "SLURM_NTASKS_PER_NODE": per_node,
        "SLURM_NNODES": nodes,
        "SLURM_PROCID": rank,
        "SLURM_NODEID": rank // per_node,
        "SLURM_LOCALID": rank % per_node,
    }
    asked = int(os.environ.get("SLURM_CPUS_PER_TASK") or 0)
    is_task = os.environ.get("SLURM_STEP_NUM_TASKS") == str(nodes * per_node)
    if not (asked and is_task) and (cpus := asked or cpus_here()):
        values["SLURM_CPUS_PER_TASK"] = share = max(1, cpus // per_node)
        if others := os.environ.get("SLURM_TRES_PER_TASK"):  # srun fails if the two disagree.
            values["SLURM_TRES_PER_TASK"] = re.sub(r"\b(cpu[=:])[0-9]+", rf"\g<1>{share}", others)
    return {name: str(value) for name, value in values.items() if "SLURM_PROCID" in os.environ}


def without_task_shape(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without the variables that describe the user's own Slurm tasks."""
    return {name: value for name, value in environment.items() if not _PER_TASK.fullmatch(name)}


def as_if_in(environment: Mapping[str, str], job: str, its_cluster: str | None) -> dict[str, str]:
    """Return the environment in which srun starts a step of that job, whatever job we are in."""
    kept = {
        name: value
        for name, value in environment.items()
        if not name.startswith(("SLURM_", "SLURMD_", "SRUN_")) or name in _OF_THE_SITE
    }
    is_other = its_cluster and "SLURM_CLUSTERS" in environment
    return kept | {"SLURM_JOB_ID": job} | ({"SLURM_CLUSTERS": str(its_cluster)} if is_other else {})


def components() -> int:
    """Return the number of the job's components, which is 1 unless the job is heterogeneous."""
    return int(os.environ.get("SLURM_HET_SIZE") or 1)


def gpus_here() -> int:
    """Return how many GPUs Slurm has given to this process's step on this node."""
    for name, share in (
        ("SLURM_GPUS_ON_NODE", 1),
        ("SLURM_GPUS_PER_NODE", 1),
        ("SLURM_GPUS", int(os.environ.get("SLURM_JOB_NUM_NODES", 1))),
    ):
        if count := re.search(r"[0-9]+$", os.environ.get(name, "")):
            return int(count[0]) // share
    return 0


def held_cpus() -> list[int]:
    """Return how many CPUs the job holds on each node, or nothing if the variables do not say."""
    return _per_node("SLURM_JOB_CPUS_PER_NODE")
