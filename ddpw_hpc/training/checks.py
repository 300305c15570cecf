"""Refusing a model or a loader that cannot be trained, before anything is queued."""

from __future__ import annotations

from typing import Any

from torch.nn import Module
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from ..spec.errors import ArgumentTypeError, DdpwError
from .settings import Settings
from .sharding import length_of, samplers


def check(model: Any, train: Any, validation: Any, settings: Settings, world: int) -> None:
    """Raise if the model or one of its loaders cannot be used for training on `world` ranks."""
    if not isinstance(model, Module):
        raise ArgumentTypeError(f"fit needs an instance of torch.nn.Module, not {model!r:.100}.")
    needed = {
        "training_step": "(self, batch, batch_idx), which returns the loss",
        "configure_optimizers": "(self), which returns an optimizer",
    }
    if validation is not None:
        needed["validation_step"] = "(self, batch, batch_idx), or leave val_loader out"
    for method, how in needed.items():
        if not callable(getattr(model, method, None)):
            raise ArgumentTypeError(
                f"{type(model).__name__} has no {method} method. Add {method}{how}."
            )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise DdpwError(f"{type(model).__name__} has no parameter that requires a gradient.")
    _check_loader("train_loader", train, world, may_not_end=settings.max_steps is not None)
    if validation is not None:
        _check_loader("val_loader", validation, world, may_not_end=False)
    chain, length = samplers(train), length_of(train)
    dealt = not any(
        isinstance(s, DistributedSampler | IterableDataset) for s in (*chain, train.dataset)
    )
    if dealt and getattr(chain[0], "drop_last", False) and length and length < world:
        raise DdpwError(
            f"train_loader has whole batches for {length} of the {world} ranks, so drop_last "
            "would drop them all. Use smaller batches, or drop_last=False."
        )


def _check_loader(name: str, loader: Any, world: int, *, may_not_end: bool) -> None:
    if not isinstance(loader, DataLoader):
        raise ArgumentTypeError(
            f"{name} must be a DataLoader, not a {type(loader).__name__}. Wrap the data in one."
        )
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset):
        if world > 1 and not callable(getattr(dataset, "shard", None)):
            raise DdpwError(
                f"{name} reads {type(dataset).__name__}, an iterable dataset that cannot be "
                f"sharded: all {world} ranks would see the same samples. Give it a method "
                "shard(num_shards, index) that returns one rank's part, or use a map-style dataset."
            )
    else:
        _check_samplers(name, loader, may_not_end)
    # An iterable dataset is not read to find out, because its data may exist only on the nodes.
    if length_of(loader) == 0:
        why = " drop_last drops its only batch." if loader.drop_last else ""
        raise DdpwError(f"{name} is empty.{why} Check its dataset and its sampler.")


def _check_samplers(name: str, loader: DataLoader[Any], may_not_end: bool) -> None:
    for sampler in samplers(loader):
        parts = getattr(sampler, "num_replicas", None) or getattr(sampler, "world_size", None)
        if isinstance(parts, int) and parts > 1 and not isinstance(sampler, DistributedSampler):
            raise DdpwError(
                f"{name}'s {type(sampler).__name__} yields one of {parts} parts of the data, and "
                "the Trainer would shard that again. Give it a sampler over the whole dataset."
            )
    if length_of(loader) is None and not may_not_end:
        other = ", or set max_steps" if name == "train_loader" else ""
        raise DdpwError(
            f"{name}'s sampler has no length, so it might never end. Give it __len__{other}."
        )
