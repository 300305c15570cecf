"""This rank's place among the others, and the small messages that they exchange."""

from __future__ import annotations

import atexit
import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..node.context import Context, context
from ..node.rank.task_call import leave_process_group

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's rank and device, with collective operations for small values."""

    rank: int
    world: int
    device: torch.device
    job: Context | None
    """The context of the job that this rank belongs to, or None under torchrun."""
    group: Any = None
    """A process group for CPU tensors, so that a message never waits for a GPU."""

    def gather(self, value: T) -> list[T]:
        """Return the list of all ranks' values, on every rank."""
        values = [value] * self.world
        if self.world > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def broadcast(self, value: T) -> T:
        """Return rank 0's value, on every rank."""
        box = [value]
        if self.world > 1:
            dist.broadcast_object_list(box, 0, self.group)
        return box[0]

    def scatter(self, values: list[T] | None) -> T:
        """Return this rank's item from the list that rank 0 gives."""
        if self.world == 1 and values:
            return values[0]
        box: list[Any] = [None]
        dist.scatter_object_list(box, values, 0, self.group)
        return box[0]  # type: ignore[no-any-return]

    def total(self, counts: list[int]) -> list[int]:
        """Return each count, added up over the ranks."""
        tensor = torch.tensor(counts, device="cpu")
        if self.world > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor.tolist()


def join() -> Ranks:
    """Select the device, create a process group if one is needed, and return the Ranks.

    The group is left in place after the training.
    """
    variables = os.environ
    rank, world = int(variables["RANK"]), int(variables["WORLD_SIZE"])
    own_id = variables.get("DDPW_JOB_ID")
    # A torchrun inside one of our jobs has ranks of which the job knows nothing.
    job = context() if own_id and variables.get("TORCHELASTIC_RUN_ID", own_id) == own_id else None
    if job:
        device, backend = torch.device(job.device), variables["DDPW_COMM_BACKEND"]
    elif torch.cuda.is_available():
        device, backend = torch.device("cuda", int(variables["LOCAL_RANK"])), "cpu:gloo,cuda:nccl"
    else:
        device, backend = torch.device("cpu"), "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if world == 1:
        return Ranks(rank, world, device, job)
    if not dist.is_initialized():
        dist.init_process_group(backend)
        atexit.register(leave_process_group)
    group = None if "gloo" in dist.get_backend_config() else dist.new_group(backend="gloo")
    return Ranks(rank, world, device, job, group)
