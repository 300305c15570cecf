"""What a fit is asked to do, and how far it has come."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DataLoader

from . import sharding
from .settings import Settings

History = list[dict[str, float]]


@dataclass
class Order:
    """What `fit` was asked to do."""

    model: Any
    train: DataLoader[Any]
    validation: DataLoader[Any] | None
    settings: Settings
    resume_from: str | None
    live: bool
    """Whether to draw a progress bar."""

    @contextmanager
    def portable(self) -> Iterator[None]:
        """Make the order fit for pickling within the block.

        The loaders are replaced by copies without running workers. The model is moved to the CPU
        for the block, because the nodes may lack its device.
        """
        self.train = sharding.copied(self.train)
        if self.validation is not None:
            self.validation = sharding.copied(self.validation)
        device = next(self.model.parameters()).device
        self.model.cpu()
        try:
            yield
        finally:
            self.model.to(device)


@dataclass
class Run:
    """The state of the training, which each callback is given."""

    model: Any
    optimizer: torch.optim.Optimizer
    scheduler: Any
    rank: int
    epoch: int = 0
    """The current epoch, counted from 0."""
    step: int = 0
    """The optimizer's steps so far."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest means over all ranks; after an epoch, its row of the history."""
    history: History = field(default_factory=list)
    stopping: bool = False

    def stop(self) -> None:
        """End the training after this step. One rank's call is enough."""
        self.stopping = True
