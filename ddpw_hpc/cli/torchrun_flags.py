"""torchrun's flags, which the commands that start a script accept without listing them."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from ..control.config import torchrun_options
from ..control.config.torchrun_options import NAMES, OTHER_NAMES, SWITCHES
from ..machine import processes, slurm_job
from ..spec import checks
from ..spec.errors import PlatformError
from ..spec.messages import warn
from ..spec.platform import Platform, given_fields
from ..spec.site import ALLOCATION, LOCAL

_OUR_NAMES = {"nnodes": "nodes", "nproc-per-node": "procs"}
_CHOOSES_DEVICE = {"device", "accelerator", "n_gpus_per_node", "gpu_type", "gpu_memory_gb"}


def _parameter(name: str) -> inspect.Parameter:
    others = [other for other, meant in OTHER_NAMES.items() if meant == name]
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}", *others])
    kind: Any = bool if name in SWITCHES else str | None
    return inspect.Parameter(
        name.replace("-", "_"),
        inspect.Parameter.KEYWORD_ONLY,
        default=False if name in SWITCHES else None,
        annotation=Annotated[kind, typer.Option(*spellings, hidden=True)],
    )


def with_torchrun_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command torchrun's flags, which change its `platform` and set its `no_python`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "no_python"]
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)

    @functools.wraps(command)
    def flagged(platform: Platform, context: typer.Context, **rest: Any) -> None:
        values = {name: rest.pop(name.replace("-", "_")) for name in NAMES}
        given = {name: str(value) for name, value in values.items() if value not in (None, False)}
        for theirs, ours in _OUR_NAMES.items():
            if theirs in given and context.params[ours] is not None:
                raise PlatformError(f"--{theirs} and --{ours} set the same thing. Give only one.")
        no_python = "no-python" in given and "run-path" not in given
        command(platform=_applied(platform, given), no_python=no_python, **rest)

    vars(flagged)["__signature__"] = inspect.Signature([*own, context, *map(_parameter, NAMES)])
    return flagged


def _applied(platform: Platform, given: Mapping[str, str]) -> Platform:
    if not given:
        return platform
    for reason in torchrun_options.impossible(given):
        raise PlatformError(reason)
    for remark in torchrun_options.without_effect(given):
        warn(remark)
    own, target = given_fields(platform), platform.target
    if "target" not in own and target == LOCAL and slurm_job.in_own_allocation():
        target = ALLOCATION
    target = platform.allocation or target
    platform = platform.replace(n_nodes=_nodes(platform, target, given))
    fields = torchrun_options.fields(given)
    sized = {"n_procs_per_node", "n_gpus_per_node"} & own.keys()
    if "nproc-per-node" in given or not sized:
        fields |= _ranks(platform, target, given.get("nproc-per-node", "1"))
    return platform.replace(**fields)


def _nodes(platform: Platform, target: str, given: Mapping[str, str]) -> int:
    nodes = torchrun_options.node_count(given["nnodes"]) if "nnodes" in given else platform.n_nodes
    if nodes > 1 and "standalone" in given:
        raise PlatformError(f"--standalone is for one node, and this job has {nodes}. Drop it.")
    once = (
        "One ddpw command starts the ranks of all nodes. Run it once, with --target slurm or a "
        "target of several hosts, or inside an allocation."
    )
    if checks.whole(0)("--node-rank", given.get("node-rank", 0)):
        raise PlatformError(f"--node-rank {given['node-rank']} cannot be honoured. {once}")
    is_unplaced = target == LOCAL and "target" not in given_fields(platform)
    if nodes > 1 and "nnodes" in given and is_unplaced:
        raise PlatformError(
            f"--nnodes {nodes} needs {nodes} machines, and no --target is given. {once} "
            "--target local rehearses all nodes on this machine."
        )
    return nodes


def _ranks(platform: Platform, target: str, wanted: str) -> dict[str, int]:
    """Return the fields for `--nproc-per-node`.

    torchrun's ranks can use the machine's GPUs unasked, so here they get one each if there are any.
    """
    is_open = not _CHOOSES_DEVICE & given_fields(platform).keys()
    gpus, cpus = platform.n_gpus_per_node, platform.n_cpus_per_node
    if target == LOCAL:
        from ..machine.gpus import visible

        takes_all = is_open or (gpus and "n_gpus_per_node" not in given_fields(platform))
        gpus = len(visible()) // platform.n_nodes if takes_all else gpus
        cpus = cpus or processes.cpu_count()
    elif target == ALLOCATION:
        gpus, cpus = slurm_job.gpus_here() if is_open else gpus, cpus or slurm_job.cpus_here()
    counts = {"gpu": gpus, "cpu": cpus, "auto": gpus or cpus}
    if wanted not in counts and not (wanted.isdecimal() and int(wanted)):
        raise checks.refuse("--nproc-per-node", "a positive number, gpu, cpu or auto", wanted)
    if not (ranks := counts[wanted] if wanted in counts else int(wanted)):
        flag = {"gpu": "--gpus N", "cpu": "--cpus N", "auto": "--gpus N or --cpus N"}[wanted]
        raise PlatformError(
            f"--nproc-per-node {wanted} has nothing to count, because the job gets no GPU on "
            f"{target!r}. Give the number of ranks."
            if target in (LOCAL, ALLOCATION)
            else f"--nproc-per-node {wanted} counts what the job asks of {target!r}. Add {flag}."
        )
    takes_gpus = target == LOCAL and gpus and "n_gpus_per_node" not in given_fields(platform)
    taken = {"n_gpus_per_node": min(gpus, ranks)} if takes_gpus else {}
    return {"n_procs_per_node": ranks, **taken}
