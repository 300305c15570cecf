"""The nodes that this process's own Slurm job holds, from salloc or from the user's sbatch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ..machine import slurm_job
from ..spec import packing
from ..spec.device import Device
from ..spec.errors import UnschedulableError
from ..spec.messages import plural
from ..spec.platform import Platform, device_type, given_fields
from ..spec.site import ALLOCATION
from ..store.folder import Launch
from . import scripts
from .local import Local
from .slurm import holdings, queue, script
from .slurm.holdings import Holding


def _refuse(reason: str) -> NoReturn:
    raise UnschedulableError({ALLOCATION: reason})


def _held() -> list[Holding]:
    if not (job := slurm_job.job_id()):
        _refuse(
            "this process is not in a Slurm job. Run it under salloc or sbatch, or use "
            "target='slurm'."
        )
    if (parts := slurm_job.components()) > 1:
        _refuse(
            f"Slurm job {job} is heterogeneous, with {parts} components, and a job of ddpw has one "
            "shape on all its nodes. Allocate without ':', or start the ranks yourself on one "
            "component with `srun --het-group=N -n RANKS ddpw run ...`."
        )
    return holdings.of(job)


def _listed(nodes: list[Holding], count: Callable[[Holding], int]) -> str:
    """Describe an amount, as `4` if all nodes hold the same and else as `4 on n1, 1 on n2`."""
    if len({count(node) for node in nodes}) == 1:
        return str(count(nodes[0]))
    return ", ".join(dict.fromkeys(f"{count(node)} on {node.group}" for node in nodes))


def wants_held_gpus(platform: Platform) -> bool:
    """Whether the platform leaves its number of GPUs to the allocation."""
    given = given_fields(platform)
    on_cpus = given.get("device") is Device.CPU or platform.accelerator == "cpu"
    return "n_gpus_per_node" not in given and not on_cpus


def filled(platform: Platform, *, is_packed: bool = False) -> Platform:
    """Return the platform with its unset node, CPU and GPU counts taken from the allocation.

    The CPUs stay unset if the nodes differ in them, so that each node uses all of its own. The
    workers of a sweep that `is_packed` get as many trials as a node has GPUs for.
    """
    nodes, given = _held(), given_fields(platform)
    held: dict[str, Any] = {"n_nodes": len(nodes)}
    if len({node.cpus for node in nodes}) == 1:
        held["n_cpus_per_node"] = nodes[0].cpus
    if wants_held_gpus(platform) and (gpus := _gpus_of_each(nodes, platform.gpu_type)):
        held["n_gpus_per_node"] = gpus
    whole = platform.replace(**{name: value for name, value in held.items() if name not in given})
    has_room = is_packed and whole.n_gpus_per_node and "trials_per_node" not in given
    if not has_room or packing.obstacle(whole) or not _are_alike(nodes, platform):
        return whole
    room = nodes[0].gpu_count(platform.gpu_type) // whole.n_gpus_per_node
    cpus = platform.n_cpus_per_node
    if (room := min(room, nodes[0].cpus // cpus) if cpus else room) < 2:
        return whole
    return whole.replace(
        trials_per_node=room,
        n_procs_per_node=whole.n_procs_per_node,
        n_gpus_per_node=whole.n_gpus_per_node * room,
        n_cpus_per_node=cpus * room if cpus else whole.n_cpus_per_node,
    )


def _are_alike(nodes: list[Holding], platform: Platform) -> bool:
    """Whether any of the nodes would do for a worker, so that workers can be spread over them."""
    return len({(node.cpus, node.gpu_count(platform.gpu_type)) for node in nodes}) == 1


def _gpus_of_each(nodes: list[Holding], kind: str | None) -> int:
    """Return how many GPUs each node holds, or refuse if no one number describes that."""
    job, counts = slurm_job.job_id(), {node.gpu_count(kind) for node in nodes}
    if len(counts) > 1:
        fewer = f"n_gpus_per_node={min(counts)}" if min(counts) else "device='cpu'"
        _refuse(
            f"Slurm job {job} holds GPUs unevenly "
            f"({_listed(nodes, lambda node: node.gpu_count(kind))}), and a job of ddpw has as many "
            f"on every node. Try {fewer}, or allocate with --gpus-per-node."
        )
    if part := next((node.gpu_part for node in nodes if not node.gpus), None):
        _refuse(
            f"Slurm job {job} holds a fraction of a GPU (--gres={part}). Say what to run on, with "
            "n_gpus_per_node=1 or device='cpu'."
        )
    return counts.pop()


def _counts_gpus(nodes: list[Holding], platform: Platform) -> bool:
    """Whether the GPUs that Slurm lists are all that the job may use.

    They are not at a site whose nodes come with their GPUs, or if the job only rehearses on CPUs.
    """
    if any(node.gpus for node in nodes):
        return True
    if device_type(platform) != "cuda" or any(node.gpu_part for node in nodes):
        return False
    scheduled = "gpu" in queue.configuration().get("GresTypes", "").split(",")
    return scheduled and platform.gpu_request != "none"


def _gpu_options(nodes: list[Holding], platform: Platform) -> list[str]:
    """Return srun's options for the GPUs of our step.

    Without any, a step would inherit the job's --gpus-per-task, and see only one task's GPUs.
    """
    if not any(node.gpus for node in nodes):
        return []
    counts = {node.gpu_count() for node in nodes}
    kinds = {kind for node in nodes for kind in node.gpus}
    typed = f"{platform.gpu_type}:" if len(kinds) > 1 and platform.gpu_type in kinds else ""
    if len(counts) == 1 and not typed:
        return [f"--gpus-per-node={counts.pop()}"]
    if not platform.n_gpus_per_node:
        return ["--gres=none"]
    # Slurm 22.05 refuses a count per node that is above the job's average.
    option = "gpus" if platform.n_nodes == 1 else "gpus-per-node"
    return [f"--{option}={typed}{platform.n_gpus_per_node}"]


class Allocation(Local):
    """The target for this process's own allocation.

    A supervisor runs the job, as it does on this machine, but it starts the agents with srun.
    """

    def check(self, platform: Platform) -> None:
        nodes, job, kind = _held(), slurm_job.job_id(), platform.gpu_type
        or_new = "or target='slurm' for a new job."
        if platform.n_nodes > len(nodes):
            _refuse(
                f"n_nodes asks for {plural(platform.n_nodes, 'node')}, and Slurm job {job} holds "
                f"{len(nodes)}. Try n_nodes={len(nodes)}, {or_new}"
            )
        gpus = platform.n_gpus_per_node * _counts_gpus(nodes, platform)
        measures: list[tuple[str, str, int, Callable[[Holding], int]]] = [
            ("n_gpus_per_node", f"{kind or ''} GPU".strip(), gpus, lambda n: n.gpu_count(kind)),
            ("n_cpus_per_node", "CPU", platform.n_cpus_per_node or 0, lambda n: n.cpus),
        ]
        for field, noun, wanted, count in measures:
            most = sorted(map(count, nodes), reverse=True)[platform.n_nodes - 1]
            if wanted > most:
                fix = f"{field}={most}" if most else "an allocation that has them"
                _refuse(
                    f"{field} asks for {plural(wanted, noun)}, and Slurm job {job} holds "
                    f"{_listed(nodes, count)}. Try {fix}, {or_new}"
                )
            nodes = [node for node in nodes if count(node) >= wanted]

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        """Return a worker for each group of nodes. Only on CPUs can more be `wanted`.

        Our job steps overlap, so two workers on one node would share its GPUs.
        """
        nodes = _held()
        groups = len(nodes) // platform.n_nodes if _are_alike(nodes, platform) else 1
        on_gpus = device_type(platform) == "cuda"
        return min(wanted or groups, groups) if on_gpus else wanted or groups

    def write_script(self, launch: Launch) -> None:
        platform, nodes = launch.job.platform, _held()
        takes_all = all(platform.n_cpus_per_node in (None, node.cpus) for node in nodes)
        cpus = None if takes_all else platform.n_cpus_per_node
        options = _gpu_options(nodes, platform)
        if (
            launch.job.manifest.sweep
            and platform.n_nodes < len(nodes)
            and _are_alike(nodes, platform)
        ):
            options.append(script.CHOSEN_NODES)
        scripts.save(launch, script.render_step(launch, cpus, options))

    def environment(self) -> dict[str, str]:
        return slurm_job.without_task_shape(super().environment())
