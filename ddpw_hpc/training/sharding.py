"""One rank's share of a loader's batches, from any position in any epoch.

The batches of a map-style dataset are dealt out in turn, so those of one step are together the
batch that a single process would take with a larger `batch_size`.
"""

from __future__ import annotations

import copy
from collections.abc import Generator, Sized
from contextlib import closing
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch.utils import data

from ..spec.errors import DdpwError
from . import nesting, randomness, workers
from .ranks import Ranks

_STOCK = (data.BatchSampler, data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


class Piece(NamedTuple):
    """One batch of one rank, with its part in an optimizer step."""

    batch: Any
    size: int
    """The number of samples. It is 0 for padding, a repeated batch that keeps the rank in step."""
    weight: float
    """The factor that turns this batch's mean loss into its part of the whole step's mean."""
    ends_step: bool


def samplers(loader: data.DataLoader[Any]) -> list[Any]:
    """Return the sampler that the loader iterates, followed by those that it draws from."""
    chain = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    while (inner := getattr(chain[-1], "sampler", None)) is not None and inner is not chain[-1]:
        chain.append(inner)
    return chain


def copied(loader: data.DataLoader[Any], **changes: Any) -> data.DataLoader[Any]:
    """Return a shallow copy of the loader, with these changes and without running workers.

    Copying keeps its class and all its settings, which calling a constructor could not promise.
    """
    clone = copy.copy(loader)
    vars(clone).update(changes, _iterator=None)
    return clone


def _set_epoch(epoch: int, *targets: Any) -> None:
    for target in targets:
        if hasattr(target, "set_epoch"):
            target.set_epoch(epoch)


def _whole(sampler: Any) -> Any:
    """Return the sampler with any DistributedSampler in it widened to cover all the data."""
    if isinstance(sampler, data.DistributedSampler):
        clone = copy.copy(sampler)
        stock = type(sampler).__iter__ is data.DistributedSampler.__iter__
        clone.num_replicas, clone.rank = 1, 0
        clone.total_size = len(sampler.dataset) if stock else sampler.total_size  # type: ignore[arg-type]
        clone.num_samples = clone.total_size
        return clone
    inner = getattr(sampler, "sampler", None)
    if inner is not None and inner is not sampler and (whole := _whole(inner)) is not inner:
        sampler = copy.copy(sampler)
        sampler.sampler = whole
    return sampler


class Share:
    """One rank's batches from a loader: the base class of Dealt and Streamed.

    A position counts this rank's pieces, including padding.
    """

    def __init__(
        self, loader: data.DataLoader[Any], ranks: Ranks, seed: int, accumulate: int | None
    ) -> None:
        """Copy the loader. `accumulate` is the number of pieces in a step, or None to validate."""
        self.length: int | None = None
        """The number of pieces in the current epoch, if that is known."""
        self._ranks, self._seed = ranks, seed
        self._trains, self._accumulate = accumulate is not None, accumulate or 1
        # The copy gets its own generator, so that starting a pass draws nothing from the
        # training's.
        self._loader = copied(loader, generator=torch.Generator(), in_order=True)

    def pieces(self, epoch: int, start: int = 0) -> Generator[Piece, None, None]:
        """Yield this rank's pieces of an epoch, from the position `start` on."""
        raise NotImplementedError

    def close(self) -> None:
        workers.close(self._loader)

    def _seed_workers(self, epoch: int) -> None:
        seed = randomness.derive(self._seed, "workers", epoch, self._ranks.rank)
        self._loader.generator.manual_seed(seed)


class Dealt(Share):
    """One rank's batches of a map-style dataset.

    Rank 0 draws each epoch's order and deals the batches out to the ranks, so any sampler will do.
    """

    def __init__(self, *arguments: Any, most_steps: int | None = None) -> None:
        super().__init__(*arguments)
        loader = self._loader
        self._indices: list[Any] = []
        """The copied loader's sampler. It is changed in place, as persistent workers keep it."""
        place = "sampler" if loader.batch_sampler is None else "batch_sampler"
        vars(loader)[place] = _whole(getattr(loader, place))
        self._samplers = samplers(loader)
        vars(loader)[place] = self._indices
        self._most = most_steps and most_steps * self._accumulate * self._ranks.world
        self._drawn = 0

    def _draw(self, epoch: int) -> list[Any]:
        # A sampler with a generator or a count of its own must first run through the earlier
        # epochs.
        stateless = all(
            type(sampler) in _STOCK and getattr(sampler, "generator", None) is None
            for sampler in self._samplers
        )
        first = epoch if stateless or not self._trains else min(self._drawn, epoch)
        for number in range(first, epoch + 1):
            with randomness.aside(randomness.derive(self._seed, "order", number)):
                _set_epoch(number, *self._samplers)
                # Draw one batch more for each rank than is needed, so that the epoch is not taken
                # to be over.
                most = self._most and self._most + self._ranks.world
                batches = [copy.copy(batch) for batch in islice(self._samplers[0], most)]
        self._drawn = epoch + 1
        return batches

    def _deal(self, epoch: int) -> list[list[tuple[Any, int, float, bool]]]:
        batches, world = self._draw(epoch), self._ranks.world
        if self._trains and getattr(self._samplers[0], "drop_last", False):
            del batches[len(batches) - len(batches) % world :]
        batched = self._loader.batch_sampler is not None
        sizes = [_size(batch, batched) for batch in batches]
        hands: list[list[tuple[Any, int, float, bool]]] = [[] for _ in range(world)]
        for first in range(0, len(batches), world * self._accumulate):
            last = min(first + world * self._accumulate, len(batches))
            total = sum(sizes[first:last]) or 1
            for turn in range(first, last, world):
                for number, hand in enumerate(hands, turn):
                    index, size = batches[turn], 0
                    if number < last:
                        index, size = batches[number], sizes[number]
                    hand.append((index, size, size * world / total, turn + world >= last))
        return hands

    def pieces(self, epoch: int, start: int = 0) -> Generator[Piece, None, None]:
        ranks, loader = self._ranks, self._loader
        _set_epoch(epoch, loader.dataset)
        hand = ranks.scatter(self._deal(epoch) if ranks.rank == 0 else None)
        self.length, indices = len(hand), [entry[0] for entry in hand]
        if loader.num_workers:
            base = (self._seed, "batch", epoch, ranks.rank)
            seeds = (randomness.derive(*base, position) for position in count())
            indices = list(map(randomness.Seeded, indices, seeds))

        def rewind(done: int) -> int:
            self._seed_workers(epoch)
            self._indices[:] = indices[start + done :]
            return 0

        with closing(workers.read(loader, rewind)) as batches:
            for position, batch in enumerate(batches, start):
                yield Piece(batch, *hand[position][1:])


def _size(index: Any, batched: bool) -> int:
    """Return the number of samples that one item from a sampler stands for.

    Even without automatic batching, a sampler may yield lists of indices.
    """
    several = isinstance(index, list | range) or getattr(index, "ndim", 0) > 0
    return len(index) if several or (batched and isinstance(index, Sized)) else 1


class Streamed(Share):
    """One rank's batches of an iterable dataset, which shards itself.

    At each step the ranks compare what they have left, and one that has run out adds padding.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        ranks, dataset = self._ranks, self._loader.dataset
        if ranks.world > 1:
            part = dataset.shard(num_shards=ranks.world, index=ranks.rank)  # type: ignore[attr-defined]
            if not isinstance(part, data.IterableDataset):
                raise DdpwError(
                    f"{type(dataset).__name__}.shard must return an IterableDataset, "
                    f"not {part!r:.100}."
                )
            vars(self._loader)["dataset"] = part

    def _batches(self, epoch: int) -> Generator[Any, None, None]:
        """Yield an epoch's batches, which do not depend on the random numbers drawn
        between them.
        """

        def rewind(done: int) -> int:
            self._seed_workers(epoch)
            return done

        _set_epoch(epoch, self._loader.dataset)
        with closing(workers.read(self._loader, rewind)) as batches:
            for position in count():
                seed = randomness.derive(self._seed, "batch", epoch, self._ranks.rank, position)
                with randomness.aside(seed):
                    fetched = list(islice(batches, 1))
                if not fetched:
                    return
                yield fetched[0]

    def pieces(self, epoch: int, start: int = 0) -> Generator[Piece, None, None]:
        ranks, spare = self._ranks, []
        with closing(self._batches(epoch)) as batches:
            for batch in islice(batches, start):
                spare = [batch]
                if ranks.job:
                    ranks.job.heartbeat()
            while True:
                own = list(islice(batches, self._accumulate))
                sizes, spare = [nesting.size_of(batch) or 1 for batch in own], own[-1:] or spare
                sizes += [0] * (self._accumulate - len(own))
                if not (totals := list(filter(None, ranks.total(sizes)))):
                    return
                if self._trains and not spare:
                    raise DdpwError(
                        f"Rank {ranks.rank}'s shard of train_loader is empty. Use fewer ranks, or "
                        "split the data into more parts."
                    )
                own += (spare or [None]) * (len(totals) - len(own))
                for number, (batch, size) in enumerate(zip(own, sizes, strict=False), 1):
                    yield Piece(
                        batch, size, size * ranks.world / sum(totals), number == len(totals)
                    )


def share(
    loader: data.DataLoader[Any],
    ranks: Ranks,
    seed: int,
    accumulate: int | None = None,
    most_steps: int | None = None,
) -> Share:
    """Return the Share that suits the loader's dataset.

    `most_steps` cuts short a sampler that has no length, and so may have no end.
    """
    if isinstance(loader.dataset, data.IterableDataset):
        return Streamed(loader, ranks, seed, accumulate)
    endless = length_of(loader) is None
    return Dealt(loader, ranks, seed, accumulate, most_steps=most_steps if endless else None)


def length_of(loader: data.DataLoader[Any]) -> int | None:
    """Return the loader's number of batches, or None if it cannot tell without reading them."""
    try:
        return len(loader)
    except TypeError:
        return None
