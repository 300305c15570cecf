"""The arithmetic of training: forward and backward passes, and the optimizer's steps."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..spec.errors import ArgumentTypeError, DdpwError
from . import metrics, nesting, randomness
from .ranks import Ranks
from .settings import Settings
from .sharding import Piece

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class _TrainingStep(torch.nn.Module):
    """A module whose `forward` calls the model's `training_step`.

    DDP needs this, because it prepares for a backward pass only in `forward`.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Any, index: int) -> Any:
        return self.model.training_step(batch, index)


def _configured(given: Any) -> tuple[torch.optim.Optimizer, dict[str, Any]]:
    """Return the optimizer, and the scheduler with its options, from `configure_optimizers`."""
    if isinstance(given, Mapping):
        given = given.get("optimizer"), given.get("lr_scheduler", given.get("scheduler"))
    parts = list(given) if isinstance(given, list | tuple) else [given]
    parts = [item for part in parts for item in (part if isinstance(part, list) else [part])]
    parts += [None, None]
    optimizer, schedule, *others = parts
    schedule = dict(schedule) if isinstance(schedule, Mapping) else {"scheduler": schedule}
    scheduler = schedule.get("scheduler")
    schedules = scheduler is None or (
        hasattr(scheduler, "step") and hasattr(scheduler, "optimizer")
    )
    if not isinstance(optimizer, torch.optim.Optimizer) or not schedules or any(others):
        raise ArgumentTypeError(
            "configure_optimizers must return one optimizer, or an optimizer and a scheduler, "
            f"not {given!r:.200}."
        )
    schedule = {"scheduler": None, "interval": "epoch", "monitor": "val_loss"} | schedule
    intervals = ["epoch"] if isinstance(scheduler, ReduceLROnPlateau) else ["epoch", "step"]
    if len(schedule) > 3 or schedule["interval"] not in intervals:
        raise ArgumentTypeError(
            f"A scheduler's dict takes scheduler, interval ({' or '.join(intervals)}) and "
            f"monitor, not {schedule!r:.200}."
        )
    return optimizer, schedule


class Stepper:
    """A model on its device, with its optimizer, scheduler and gradient scaler."""

    def __init__(self, model: Any, ranks: Ranks, settings: Settings) -> None:
        self.model, self._ranks, self._settings = model.to(ranks.device), ranks, settings
        self._forward: Any = _TrainingStep(model)
        if ranks.world > 1:
            self._forward = DistributedDataParallel(self._forward, **settings.ddp_options)
        self.optimizer, self._schedule = _configured(model.configure_optimizers())
        self.scheduler = self._schedule["scheduler"]
        self._scaler = torch.amp.GradScaler(ranks.device.type, enabled=settings.precision == "fp16")
        if self._scaler.is_enabled():
            # The scaler skips the optimizer's first steps, and a scheduler would then warn that it
            # was called before the optimizer.
            vars(self.optimizer)["_opt_called"] = True
        self._needs_rehearsal = False
        model.zero_grad()

    def _autocast(self) -> AbstractContextManager[Any]:
        dtype = _DTYPES.get(self._settings.precision)
        return torch.autocast(self._ranks.device.type, dtype) if dtype else nullcontext()

    def backward(self, piece: Piece, index: int) -> Mapping[str, Any]:
        """Add a piece's gradients, and return its metrics. Only a step's last piece syncs ranks."""
        if self._needs_rehearsal:
            self._rehearse(piece, index)
        batch = nesting.moved(piece.batch, self._ranks.device)
        syncs = piece.ends_step or self._ranks.world == 1
        with nullcontext() if syncs else self._forward.no_sync():
            with self._autocast():
                values = metrics.named(self._forward(batch, index), "training_step")
            loss = values.get("loss")
            if not isinstance(loss, torch.Tensor) or not loss.requires_grad:
                raise ArgumentTypeError(
                    "training_step must return the loss, or a dict with it under 'loss', as a "
                    f"tensor that has a gradient. It gave {loss!r}."
                )
            self._scaler.scale(loss if piece.weight == 1 else loss * piece.weight).backward()
        return values

    def _rehearse(self, piece: Piece, index: int) -> None:
        """Run a throwaway pass after a restore, whose only effect is to rebuild DDP's buckets.

        DDP regroups gradients after its first pass, which changes the order in which those of three
        or more ranks are added. The run that is being continued was past that point.
        """
        self._needs_rehearsal = False
        buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        with randomness.aside(0, self._ranks.device):
            self.backward(Piece(copy.deepcopy(piece.batch), 0, 0, ends_step=True), index)
        self.model.zero_grad()
        with torch.no_grad():
            for name, buffer in self.model.named_buffers():
                if name in buffers and buffers[name].shape == buffer.shape:
                    buffer.copy_(buffers[name])

    def step(self) -> None:
        """Apply and clear the gradients, and advance a scheduler that counts steps."""
        if clip := self._settings.gradient_clip_val:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        if self.scheduler and self._schedule["interval"] == "step":
            self.scheduler.step()

    def end_epoch(self, row: Mapping[str, float]) -> None:
        """Advance a scheduler that counts epochs or that watches one of the metrics in `row`."""
        if isinstance(self.scheduler, ReduceLROnPlateau):
            if (name := self._schedule["monitor"]) not in row:
                raise DdpwError(
                    f"ReduceLROnPlateau watches {name!r}, and the metrics are {', '.join(row)}. "
                    "Return optimizer, {'scheduler': scheduler, 'monitor': NAME}."
                )
            self.scheduler.step(row[name])
        elif self.scheduler and self._schedule["interval"] == "epoch":
            self.scheduler.step()

    def share_buffers(self) -> None:
        """Copy rank 0's buffers to all ranks, since batch norms drift apart in the last pass."""
        if self._ranks.world > 1 and self._forward.broadcast_buffers:
            for buffer in self._forward.modules_buffers:
                torch.distributed.broadcast(buffer, 0)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode, without gradients, for the block.

        Each part gets its own mode back afterwards, so parts that were frozen with `eval()` stay
        frozen.
        """
        modes = [(part, part.training) for part in self.model.modules()]
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for part, mode in modes:
                part.training = mode

    def evaluate(self, piece: Piece, index: int) -> dict[str, Any]:
        """Run `validation_step` on a piece, and return its metrics with the prefix `val_`."""
        with self._autocast():
            output = self.model.validation_step(
                nesting.moved(piece.batch, self._ranks.device), index
            )
        values = metrics.named(output, "validation_step")
        return {f"val_{name.removeprefix('val_')}": value for name, value in values.items()}

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        try:
            self.model.load_state_dict(saved["model"])
            self.optimizer.load_state_dict(saved["optimizer"])
        except (RuntimeError, ValueError) as error:
            raise DdpwError(f"The checkpoint is of another model or optimizer: {error}") from error
        for part, name in ((self.scheduler, "scheduler"), (self._scaler, "scaler")):
            if part and saved[name]:
                part.load_state_dict(saved[name])
        self._needs_rehearsal = self._ranks.world > 2
