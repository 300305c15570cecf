"""Small helpers for a wrapped task. They work across CPU ranks as they do across GPUs."""

from __future__ import annotations

import os
import random
from typing import TYPE_CHECKING, Any

from ..spec.device import Device
from ..spec.platform import Platform, device_type

if TYPE_CHECKING:
    import torch
    from torch.utils.data import Dataset, DistributedSampler


def seed_generators(seed: int) -> None:
    """Seed `random`, numpy (where installed) and torch on every device."""
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    try:
        import numpy
    except ImportError:
        return
    numpy.random.seed(seed)


def _in_group() -> bool:
    import torch.distributed as dist

    return dist.is_available() and dist.is_initialized()


def _resolve(device: Device | str | None, local_rank: int) -> torch.device:
    import torch

    wanted = Device.from_str(device) if isinstance(device, str) else device
    own = os.environ.get("DDPW_DEVICE")
    if wanted in (Device.CPU, Device.MPS):
        return torch.device(wanted.value)
    if own and (wanted is not Device.GPU or own.startswith("cuda")):
        return torch.device(own)
    on_gpu = wanted in (Device.GPU, Device.SLURM) or torch.cuda.is_available()
    return torch.device("cuda", local_rank) if on_gpu else torch.device("cpu")


def to(
    module: torch.nn.Module,
    local_rank: int,
    sync_modules: bool = True,
    device: Device | str | None = None,
    *ddp_args: Any,
    **ddp_kwargs: Any,
) -> torch.nn.Module:
    """Move a module to this rank's device and, with `sync_modules`, wrap it in DDP.

    On GPUs its batch norms are synchronised too. A lone CPU or MPS rank gets the module unwrapped.
    """
    import torch

    where = _resolve(device, local_rank)
    module = module.to(where)
    if not sync_modules or not _in_group():
        return module
    if where.type == "cuda":
        if has_batch_norm(module):
            module = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module)
        if not ddp_args:
            ddp_kwargs.setdefault("device_ids", [where.index])
    elif torch.distributed.get_world_size() == 1:
        return module
    return torch.nn.parallel.DistributedDataParallel(module, *ddp_args, **ddp_kwargs)


def get_dataset_sampler(
    dataset: Dataset[Any], global_rank: int, platform: Platform
) -> DistributedSampler[Any] | None:
    """Return a sampler for this rank's shuffled part of a dataset, or None if there is one rank."""
    from torch.utils.data import DistributedSampler

    if platform.world_size == 1:
        return None
    return DistributedSampler(dataset, num_replicas=platform.world_size, rank=global_rank)


def average_params_grads(module: torch.nn.Module, params: bool = True, grads: bool = False) -> None:
    """Replace a module's parameters, its gradients, or both, by their mean over all ranks."""
    import torch.distributed as dist

    tensors = [p.data for p in module.parameters() if params]
    tensors += [p.grad.data for p in module.parameters() if grads and p.grad is not None]
    for tensor in tensors:
        dist.all_reduce(tensor)  # A sum, because gloo has no average.
        tensor /= dist.get_world_size()


def optimiser_to(optimiser: torch.optim.Optimizer, device: torch.device | str) -> None:
    """Move an optimiser's state, such as Adam's moments, to a device."""
    import torch

    def moved(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(device)
        if isinstance(value, dict):
            value.update({key: moved(item) for key, item in value.items()})
        return [moved(item) for item in value] if isinstance(value, list) else value

    moved(optimiser.state)


def has_batch_norm(module: torch.nn.Module) -> bool:
    """Whether a module has a batch norm that is not yet synchronised."""
    from torch import nn

    kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    return any(isinstance(part, kinds) for part in module.modules())


def device(module: torch.nn.Module) -> torch.device:
    """Return the device of a module's tensors, or the current device if it has none."""
    import torch

    for tensor in (*module.parameters(), *module.buffers()):
        return tensor.device
    if "DDPW_DEVICE" not in os.environ and torch.backends.mps.is_available():
        return torch.device("mps")
    return _resolve(None, torch.cuda.current_device() if torch.cuda.is_available() else 0)


def set_device(local_rank: int, platform: Platform) -> None:
    """Select the rank's GPU as the current CUDA device. `@wrapper` has done so already."""
    import torch

    if device_type(platform) == "cuda":
        torch.cuda.set_device(local_rank % platform.n_gpus_per_node)


def set_default_device(local_rank: int, platform: Platform) -> None:
    """Select the rank's GPU as `set_device` does, and make torch create new tensors on it."""
    import torch

    set_device(local_rank, platform)
    if device_type(platform) == "cuda":
        torch.set_default_device(torch.device("cuda", torch.cuda.current_device()))
