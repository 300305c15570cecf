"""Taking Lightning's training data up in the middle of an epoch, with the same random numbers."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from ...spec.messages import warn
from ..context import context
from . import patches


@dataclass(frozen=True)
class RandomState:
    """The state of one rank's random generators, and of those that its loaders own."""

    python: Any
    numpy: Any
    cpu: torch.Tensor
    cuda: torch.Tensor | None
    of_loaders: list[torch.Tensor]

    @staticmethod
    def now(loaders: Iterable[Any]) -> RandomState:
        numpy = sys.modules.get("numpy")
        return RandomState(
            random.getstate(),
            numpy.random.get_state() if numpy else None,
            torch.get_rng_state(),
            torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
            [generator.get_state() for generator in _generators(loaders)],
        )

    def restore(self, loaders: Iterable[Any]) -> None:
        random.setstate(self.python)
        if self.numpy is not None:
            __import__("numpy").random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        if self.cuda is not None:
            torch.cuda.set_rng_state(self.cuda)
        for generator, state in zip(_generators(loaders), self.of_loaders, strict=False):
            generator.set_state(state)


def _generators(loaders: Iterable[Any]) -> Iterator[torch.Generator]:
    for loader in loaders:
        inner = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        for owner in (loader, getattr(loader, "sampler", None), inner):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                yield generator


@dataclass
class EpochStart:
    """The random states that decide an epoch's order. A sampler may draw at either moment."""

    at_iter: RandomState | None = None
    at_first_batch: RandomState | None = None
    had_workers: bool = False
    """Whether persistent workers ran already. A loader draws one more number to start them."""


def skip(fetcher: Any, batches: int, start: EpochStart) -> None:
    """Bring Lightning's data fetcher to where it was after this many batches of the epoch."""
    loaders = fetcher.combined_loader.flattened
    if all(hasattr(loader, "load_state_dict") for loader in loaders):
        return  # Lightning has restored them.
    if obstacle := _obstacle(fetcher, start):
        _warn(
            f"auto_resume cannot go to batch {batches:,} of this epoch, because {obstacle}. Some "
            "batches will be seen twice and others not at all. A loader with state_dict() and "
            "load_state_dict() avoids that."
        )
        return
    assert start.at_first_batch
    if len(loaders) == 1 and _has_indices(loaders[0]):
        _start_later(fetcher, start, batches - 1)
    else:
        _warn(
            f"auto_resume reads this epoch's data again up to batch {batches:,}. That is the right "
            "place only if the data comes in the same order as before."
        )
        _start_again(fetcher, start)
    start.at_first_batch.restore(loaders)
    for _ in range(batches - fetcher.fetched + len(getattr(fetcher, "batches", ()))):
        next(fetcher, None)
        context().heartbeat()


def _warn(message: str) -> None:
    if context().global_rank == 0:
        warn(message)


def _obstacle(fetcher: Any, start: EpochStart) -> str:
    loaders = fetcher.combined_loader.flattened
    if not hasattr(fetcher, "prefetch_batches"):
        return "training_step() fetches its own batches"
    if any(isinstance(loader, Iterator) for loader in loaders):
        return "the data is an iterator, which cannot start again"
    if any(hasattr(loader, "load_state_dict") for loader in loaders):
        return "only some of the loaders keep their state"
    if not (start.at_iter and start.at_first_batch):
        return "the epoch began before the script's own checkpoint"
    return ""


def _has_indices(loader: Any) -> bool:
    """Whether the loader yields one batch for each item of a sampler, whose length it knows."""
    is_plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    if not is_plain or isinstance(loader.dataset, IterableDataset):
        return False
    try:
        return len(loader) > 0
    except TypeError:
        return False


def _start_again(fetcher: Any, start: EpochStart) -> None:
    """Start the epoch with new workers, and with the random numbers that it first had."""
    assert start.at_iter
    fetcher.combined_loader.reset()
    if start.had_workers:
        iter(fetcher)
    start.at_iter.restore(fetcher.combined_loader.flattened)
    iter(fetcher)


def _start_later(fetcher: Any, start: EpochStart, batches: int) -> None:
    """Start the fetcher past this many batches of its one loader, without loading them."""
    (loader,) = fetcher.combined_loader.flattened
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler = _LateSampler(getattr(loader, name), batches)
    with patches.replaced(loader, **{name: sampler}):
        _start_again(fetcher, start)
    sampler.skipped = 0  # Persistent workers keep this sampler for the later epochs.
    fetcher.fetched += batches


@dataclass
class _LateSampler:
    """A sampler without its first items."""

    sampler: Any
    skipped: int

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.sampler, self.skipped, None)

    def __len__(self) -> int:
        return len(self.sampler)
