"""Platform: where a task runs, and with what."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import checks, requirements
from . import provisioning as renting
from . import tracking as runs
from .device import Device
from .errors import PlatformError, did_you_mean
from .keep_alive import KeepAlive
from .messages import plural
from .retry import Retry
from .site import LOCAL, SLURM

if TYPE_CHECKING:
    from argparse import Namespace
    from pathlib import Path

ARGUMENT_PREFIX = "platform_"
_ACCELERATORS = {"cpu": Device.CPU, "cuda": Device.GPU, "rocm": Device.GPU, "mps": Device.MPS}


def _field(check: checks.Check, default: Any = None) -> Any:
    if callable(default):
        return dataclasses.field(default_factory=default, metadata={"check": check})
    return dataclasses.field(default=default, metadata={"check": check})


@dataclass(frozen=True, init=False, repr=False)
class Platform:
    """Resources and settings for a job. Every field is optional, and None means unset.

    The annotations give the type that a field reads back as. Sizes, durations, counts and devices
    may also be given as text. The fields up to `upon_finish` are in DDPW's order.
    """

    name: str | None = _field(checks.line)
    """The job's name. By default, that of the function, script or program."""
    device: Device = _field(checks.device, Device.AUTO)
    """`auto`, `cpu`, `gpu`, `mps` or `slurm`."""
    partition: str | None = _field(checks.line)
    """The Slurm partition; `auto` takes the one where the job would start first."""
    n_nodes: int = _field(checks.whole(1), 1)
    """The number of nodes. On this machine, several nodes are simulated with one agent each."""
    n_gpus_per_node: int = _field(checks.whole(0), 0)
    """GPUs on each node. One by default for `gpu` and `slurm`."""
    n_cpus_per_node: int | None = _field(checks.whole(1))
    """CPUs on each node, divided among its ranks. By default the site's choice, or one a rank."""
    mem_per_node: float | None = _field(checks.memory)
    """Memory on each node, in GiB. To Slurm, 0 means all of it."""
    spawn_method: str | None = _field(checks.one_of("fork", "spawn", "forkserver"))
    """How ranks start. `spawn` gives each a fresh interpreter; else they are forked where safe."""
    ipc_protocol: str = _field(checks.one_of("tcp", "file"), "tcp")
    """How the ranks of a wrapped task find each other."""
    master_addr: str | None = _field(checks.path)
    """The address at which ranks reach the first node. By default it is found automatically."""
    master_port: int | None = _field(checks.whole(1, 65535))
    """The rendezvous port. A free one by default."""
    ipc_groups: list[list[int]] | None = _field(checks.groups, list)
    """The ranks of each subgroup. Empty means one group of all ranks, and None no process group."""
    backend: str | None = _field(checks.line)
    """The torch.distributed backend. By default NCCL for GPU tensors and gloo for CPU tensors."""
    seed: int = _field(checks.whole(0, 2**32 - 1), 1889)
    """The random seed. It is always applied under `@wrapper`, and elsewhere only if it is given."""
    timeout_min: float | None = _field(checks.duration(60))
    """The length of the Slurm allocation, in minutes."""
    slurm_additional_parameters: dict[str, Any] = _field(checks.directives, dict)
    """More sbatch options, by long name. True is a bare flag; False and None leave one out."""
    console_logs: str | None = _field(checks.path)
    """A folder that gets a copy of each rank's log."""
    verbose: bool = _field(checks.flag, True)
    """Whether to announce jobs on standard error."""
    upon_finish: Callable[[], object] | None = _field(checks.function)
    """A function to call once, after the task succeeds."""
    accelerator: str | None = _field(checks.one_of(*_ACCELERATORS))
    """`cpu`, `cuda`, `rocm` or `mps`. It sets `device`."""
    target: str = _field(checks.line, LOCAL)
    """`local`, `slurm`, `allocation`, a configured target, or `remote` for any configured one."""
    gpu_type: str | None = _field(checks.line)
    """The site's name for a kind of GPU, such as `a100`."""
    n_procs_per_node: int = _field(checks.whole(1), 1)
    """Ranks on each node. By default one for each GPU, or one."""
    timeout_seconds: float | None = _field(checks.duration(1))
    """A limit on the task's running time, counted from its start. It applies on every target."""
    account: str | None = _field(checks.line)
    """The Slurm account."""
    qos: str | None = _field(checks.line)
    """The Slurm quality of service."""
    constraint: str | None = _field(checks.line)
    """Features that the nodes must have."""
    template: str | None = _field(checks.path)
    """A Jinja template for the batch script, by name or by path."""
    template_options: dict[str, Any] = _field(checks.options, dict)
    """Values for the template, such as a container's `image`."""
    gpu_request: str = _field(
        checks.one_of("gpus-per-node", "gres", "gpus", "none"), "gpus-per-node"
    )
    """The sbatch option that asks for GPUs at this site."""
    setup: list[str] = _field(checks.shell_lines, list)
    """Bash commands to run first. One that fails fails the job."""
    env: dict[str, str] = _field(checks.environment, dict)
    """Variables to set, after `setup`. They are stored in the job folder."""
    secrets: dict[str, str] = _field(checks.secrets, dict)
    """Variables whose values are looked up on the node, never stored, and masked in logs."""
    interpreter: str | None = _field(checks.path)
    """The Python that runs the task. By default the caller's, or the one that `setup` activates.

    A bare name is looked up on PATH, and a leading `$NAME` is expanded, both after `setup`.
    """
    source: bool | str = _field(checks.source, True)
    """The code to run: a snapshot of the project (True), a folder's copy, or in place (False)."""
    preload: list[str] = _field(checks.modules, list)
    """Libraries to import once on each node, before the ranks are forked."""
    retry: Retry | None = _field(checks.retry)
    """A Retry, or a number of further attempts. By default, lost nodes and preemption retry."""
    after: list[str] = _field(checks.jobs, list)
    """Jobs that must complete first."""
    stop_notice: float = _field(checks.duration(1), 120)
    """How many seconds before a time limit `should_stop()` turns true.

    The notice is never longer than a quarter of the limit.
    """
    hang_timeout: float | None = _field(checks.duration(1))
    """Seconds without output or a heartbeat after which the attempt fails."""
    gpu_memory_gb: float | None = _field(checks.memory)
    """The least memory of each GPU, in GiB."""
    frameworks: dict[str, str] = _field(requirements.frameworks, dict)
    """Libraries that the target must have, each with a PEP 440 constraint, or "" for any."""
    python: str | None = _field(requirements.constraint)
    """A PEP 440 constraint on the version of the Python that runs the task."""
    worker_labels: dict[str, str] = _field(requirements.labels, dict)
    """Labels that the target must have, all of them."""
    fallback_targets: list[str] = _field(requirements.targets, list)
    """Targets to try in order, when `target` does not fit or is busy."""
    on_unschedulable: str = _field(checks.one_of("fail", "queue"), "fail")
    """Whether to fail or to wait when no target fits."""
    keep_alive: KeepAlive | None = _field(checks.keep_alive)
    """True or a KeepAlive: hold the caller's GPUs while it waits for this job elsewhere."""
    tracking: dict[str, Any] | bool | None = _field(runs.check)
    """True or options, to log to Weights & Biases. False overrides the configuration's setting."""
    engine: str = _field(checks.one_of("torchrun", "ray"), "torchrun")
    """`torchrun` starts ranks with its environment; `ray` runs the task once, on a Ray cluster."""
    price_cap: float | None = _field(renting.dollars)
    """The most that all of a job's rented boxes may cost together, in dollars an hour."""
    budget: float | None = _field(renting.dollars)
    """The most that a job's rented boxes may cost in total, in dollars."""
    idle_timeout: float = _field(checks.duration(1), 600)
    """Seconds with no job running after which a rented box is deleted."""
    detach: bool = _field(checks.flag, False)
    """Whether a job on rented boxes outlives its caller."""
    provisioning: dict[str, Any] = _field(renting.check, dict)
    """Options for renting, such as `provider`, `image`, `release` and `timeout`."""
    bind_cpus: bool = _field(checks.flag, False)
    """Whether each rank gets cores of its own, near its GPU where the topology is known."""
    independent_mpi: bool = _field(checks.flag, False)
    """Whether each rank of an MPI program is meant to be alone in its own MPI world."""
    include: list[str] = _field(checks.paths, list)
    """Paths or patterns in the project to freeze and send, although they are ignored or large."""
    auto_resume: bool = _field(checks.flag, False)
    """Whether a Hugging Face or Lightning Trainer saves at the stop notice, and continues later."""
    allocation: str | None = _field(checks.line)
    """The name or id of a held allocation to run in, which `ddpw allocate` has made."""
    pdb: bool = _field(checks.flag, False)
    """Whether a rank waits for a debugger at an uncaught exception."""
    debug_timeout: float = _field(checks.duration(1), 600)
    """The seconds for which a paused rank waits for a debugger, before the job fails."""
    trials_per_gpu: int = _field(checks.whole(1), 1)
    """In a sweep: how many trials run at once on the same GPUs."""
    trials_per_node: int = _field(checks.whole(1), 1)
    """In a sweep: for how many trials a worker asks for GPUs, CPUs and memory."""

    def __init__(self, *args: Any, **fields: Any) -> None:
        if len(args) > len(_FIELDS) or any(name in fields for name in list(_FIELDS)[: len(args)]):
            raise PlatformError("Platform got a field twice. Give its fields by name.")
        given = _checked({**dict(zip(_FIELDS, args, strict=False)), **fields})
        values = {name: _default(field) for name, field in _FIELDS.items()} | given
        values |= _implied(given)
        vars(self).update(values, _given=given)
        if self.ipc_groups:
            checks.groups_cover(self.ipc_groups, self.world_size)
        if both := sorted(set(self.env) & set(self.secrets)):
            raise PlatformError(f"{both[0]} is in both env and secrets. Keep it in secrets alone.")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in given_fields(self).items())
        return f"Platform({fields})"

    def _repr_html_(self) -> str:
        from .cards import card

        return card(f"Platform: {summary(self)}", to_json(self))

    def __hash__(self) -> int:
        return hash((self.name, self.device, self.target, self.world_size))

    def replace(self, **changes: Any) -> Platform:
        """Return a copy with these fields changed. Defaults that depend on them are recomputed."""
        kept = given_fields(self)
        if self.device is Device.SLURM and changes.get("target") == LOCAL:
            del kept["device"]
            kept["n_gpus_per_node"] = self.n_gpus_per_node
        if "device" in changes:
            kept.pop("accelerator", None)
        elif "accelerator" in changes and self.device is not Device.SLURM:
            kept.pop("device", None)
        return Platform(**(kept | changes))

    @property
    def world_size(self) -> int:
        """The number of ranks on all nodes. On Ray it is 1, because the task runs once."""
        return 1 if self.engine == "ray" else self.n_nodes * self.n_procs_per_node

    @property
    def requires_ipc(self) -> bool:
        """Whether there are several ranks, and a process group for them."""
        return self.world_size > 1 and self.ipc_groups is not None

    def print(self) -> None:
        """Write a summary to standard output."""
        rows = {"Resources": summary(self), "World size": self.world_size, "seed": self.seed}
        for name, value in (rows | given_fields(self)).items():
            shown = value.value if isinstance(value, Device) else value
            sys.stdout.write(f"{name + ':':<20} {shown}\n")

    @staticmethod
    def from_args(args: Namespace) -> Platform:
        """Build a Platform from the parsed flags that `argparser.inject_platform_args` added."""
        ours = {k: v for k, v in vars(args).items() if k.startswith(ARGUMENT_PREFIX)}
        return Platform(**{k.removeprefix(ARGUMENT_PREFIX): v for k, v in ours.items()})

    @staticmethod
    def from_profile(name: str) -> Platform:
        """Return the Platform under `[profiles.NAME]` in the configuration."""
        from ..control.config.settings import profile

        return profile(name)

    @staticmethod
    def from_sbatch(path: str | Path) -> Platform:
        """Build a Platform from an sbatch script's directives, setup and launch line.

        It warns of whatever it leaves out.
        """
        from ..control.config.sbatch import from_sbatch

        return from_sbatch(path).announced()

    @staticmethod
    def from_simple_slurm(job: Any) -> Platform:
        """Build a Platform from a `simple_slurm.Slurm` object, warning of what is left out."""
        from ..control.config.sbatch import from_simple_slurm

        return from_simple_slurm(job).announced()


_FIELDS = {field.name: field for field in dataclasses.fields(Platform)}
FIELD_NAMES = tuple(_FIELDS)


def _default(field: dataclasses.Field[Any]) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def _checked(fields: Mapping[str, Any]) -> dict[str, Any]:
    given = {}
    for name, value in fields.items():
        if name not in _FIELDS:
            raise PlatformError(f"Platform has no field {name!r}.{did_you_mean(name, _FIELDS)}")
        if value is not None:
            given[name] = _FIELDS[name].metadata["check"](name, value)
        elif name in ("ipc_groups", "verbose"):  # For these two, None means "off".
            given[name] = None if name == "ipc_groups" else False
    return given


def _implied(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields whose values depend on other fields, and refuse contradictions."""
    device, accelerator = given.get("device", Device.AUTO), given.get("accelerator")
    gpus, target = given.get("n_gpus_per_node"), given.get("target")
    kind = _ACCELERATORS.get(accelerator or "")
    allowed = (Device.CPU, Device.GPU) if device is Device.SLURM else (device,)
    if kind and device is not Device.AUTO and kind not in allowed:
        raise PlatformError(
            f"device={device.value!r} contradicts accelerator={accelerator!r}. Give one of them."
        )
    if device is Device.AUTO:
        asked = gpus or (gpus is None and ("gpu_type" in given or given.get("gpu_memory_gb")))
        device = kind or (Device.GPU if asked else Device.CPU)
    if gpus is None:
        gpus = int(device in (Device.GPU, Device.SLURM) and kind is not Device.CPU)
    if gpus == 0 and Device.GPU in (device, kind):
        raise PlatformError(
            "A GPU job needs n_gpus_per_node of 1 or more, not 0. For CPUs, use device='cpu'."
        )
    if device is Device.SLURM and target == LOCAL:
        raise PlatformError("device='slurm' contradicts target='local'. Give one of them.")
    return {
        "device": device,
        "n_gpus_per_node": gpus,
        "target": target or (SLURM if device is Device.SLURM else LOCAL),
        "n_procs_per_node": given.get("n_procs_per_node", max(gpus, 1)),
    } | (_on_ray(given) if given.get("engine") == "ray" else {})


def _on_ray(given: Mapping[str, Any]) -> dict[str, Any]:
    once = "engine='ray' runs the task once, and Ray starts the workers"
    if (procs := given.get("n_procs_per_node", 1)) > 1:
        raise PlatformError(
            f"{once}, so n_procs_per_node={procs} cannot apply. Leave it out, and size the "
            "cluster with n_cpus_per_node and n_gpus_per_node."
        )
    if given.get("ipc_groups"):
        raise PlatformError(f"{once}, so there are no ranks for ipc_groups. Leave it out.")
    for name in ("bind_cpus", "auto_resume"):
        if given.get(name):
            raise PlatformError(f"{once}, so there are no ranks for {name}. Leave it out.")
    return {"n_procs_per_node": 1, "ipc_groups": None}


def given_fields(platform: Platform) -> dict[str, Any]:
    """Return the fields that were set, as opposed to left at their defaults."""
    return dict(vars(platform)["_given"])


def to_json(platform: Platform) -> dict[str, Any]:
    """Return the given fields as plain data, without `upon_finish`, which goes in the payload."""
    fields = given_fields(platform)
    fields.pop("upon_finish", None)
    if "device" in fields:
        fields["device"] = fields["device"].value
    return {
        name: vars(value).copy() if dataclasses.is_dataclass(value) else value
        for name, value in fields.items()
    }


def device_type(platform: Platform) -> str:
    """Return the type of device that the ranks compute on, as `torch.device` spells it."""
    if platform.device is Device.SLURM:
        return "cuda" if platform.n_gpus_per_node and platform.accelerator != "cpu" else "cpu"
    return "cuda" if platform.device is Device.GPU else platform.device.value


def comm_backend(platform: Platform) -> str:
    """Return the torch.distributed backend: the one given, or else a default for the devices."""
    # NCCL refuses two ranks on one GPU.
    own_gpus = platform.n_procs_per_node <= platform.n_gpus_per_node
    on_nccl = device_type(platform) == "cuda" and own_gpus
    return platform.backend or ("cpu:gloo,cuda:nccl" if on_nccl else "gloo")


def cpus_to_ask(platform: Platform) -> int:
    """Return the number of CPUs to request on each node.

    By default it is one for each rank, or for each GPU that Ray will hand out.
    """
    workers = platform.n_gpus_per_node if platform.engine == "ray" else 0
    ranks = platform.n_procs_per_node * platform.trials_per_gpu * platform.trials_per_node
    return platform.n_cpus_per_node or max(ranks, workers)


def summary(platform: Platform) -> str:
    """Describe the resources in a few words, such as `4 ranks on 2 nodes (cuda, slurm)`."""
    nodes = f" on {platform.n_nodes} nodes" if platform.n_nodes > 1 else ""
    what = "a Ray cluster" if platform.engine == "ray" else plural(platform.world_size, "rank")
    return f"{what}{nodes} ({device_type(platform)}, {platform.target})"
