"""Calling a function, with all that `@wrapper` sets up around it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...lifecycle.failures import ResultError
from ...machine import processes
from ...spec.errors import DdpwError, StoreError
from ...spec.jobspec import INJECTED
from ...spec.platform import Platform, comm_backend, device_type, given_fields
from ...store import pickles
from ...store.folder import Attempt
from ..payload import Payload
from . import seeds


def injected_names(function: Callable[..., Any], n_args: int) -> list[str]:
    """Return those of our keywords that a task takes and has not been given by position."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    filled = {p.name for p in positional[:n_args]}
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return [name for name in INJECTED if (takes_any or name in named) and name not in filled]


def call_remote(payload: Payload, platform: Platform, started: Callable[[], None]) -> Any:
    """Call a `@remote` function, which gets no process group and none of our keywords."""
    if "seed" in given_fields(platform):
        seeds.apply(platform.seed)
    started()
    return payload.function(*payload.args, **payload.kwargs)


def call_wrapped(
    payload: Payload, platform: Platform, stage: Attempt, started: Callable[[], None]
) -> Any:
    """Call a `@wrapper` function with its device, process group, seed and keywords set up.

    After an exception the process group is left standing, so that this rank reports its failure
    before its peers report a lost connection.
    """
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    _select_device(platform)
    with _process_group(platform, rank, stage.path / "rendezvous") as group:
        ours = {"global_rank": rank, "local_rank": local_rank, "group": group, "platform": platform}
        names = injected_names(payload.function, len(payload.args))
        seeds.apply(platform.seed)
        started()
        return payload.function(*payload.args, **{n: ours[n] for n in names} | payload.kwargs)


def _select_device(platform: Platform) -> None:
    kind = device_type(platform)
    if kind == "cpu" or platform.engine == "ray":  # Ray's workers have the GPUs.
        return
    import torch

    device = torch.device(os.environ["DDPW_DEVICE"])
    seen = int(torch.backends.mps.is_available()) if kind == "mps" else torch.cuda.device_count()
    if (device.index or 0) >= seen:
        raise DdpwError(
            f"This rank needs {device}, but torch {torch.__version__} finds {seen} usable GPUs on "
            f"{processes.host()}. Check the driver and torch's build, or use device='cpu'."
        )
    if kind == "cuda":
        torch.cuda.set_device(device)  # Before the group: NCCL binds to the current device.


@contextmanager
def _process_group(platform: Platform, rank: int, file: Path) -> Iterator[Any]:
    """Create the process groups, and yield this rank's, or None if `ipc_groups` is None."""
    if platform.ipc_groups is None:
        yield None
        return
    try:
        import torch
        import torch.distributed as dist
    except ModuleNotFoundError as error:
        raise DdpwError(
            f"@wrapper needs torch for its process group, and {sys.executable} cannot import it "
            f"({error}). Install torch, or set ipc_groups=None."
        ) from error
    backend, world = comm_backend(platform), platform.world_size
    options: dict[str, Any] = {}
    if world == 1:
        options["store"] = dist.HashStore()
    elif platform.ipc_protocol == "file":
        options["store"] = dist.FileStore(str(file), world)
    if "nccl" in backend and device_type(platform) == "cuda":
        options["device_id"] = torch.device(os.environ["DDPW_DEVICE"])
    hook = sys.excepthook
    dist.init_process_group(backend, rank=rank, world_size=world, **options)
    sys.excepthook = hook  # torch would prefix even the caller's later tracebacks with a rank.
    group = dist.group.WORLD
    for ranks in platform.ipc_groups:  # Every rank takes part in creating every group.
        created = dist.new_group(ranks)
        if rank in ranks:
            group = created
    if world > 1:  # A rank that ends at once must not hang up on one that is still connecting.
        dist.barrier()
    rank_process = os.getpid()
    yield group
    if os.getpid() == rank_process:  # In a child that the task forked, this would hang.
        leave_process_group()


def leave_process_group() -> None:
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


def store_result(stage: Attempt, rank: int, value: object) -> None:
    try:
        pickles.write_result(stage.result(rank), value)
    except StoreError:
        raise
    except Exception as error:
        raise ResultError(
            f"the task finished, but its result (a {type(value).__name__}) cannot be pickled: "
            f"{error}. Return plain data or tensors, or save it under context().output_dir."
        ) from None
