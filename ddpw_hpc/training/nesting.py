"""Reaching the tensors in nested batches and states."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy
import torch


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a container with `change` applied to each item, or any other value as is."""
    if isinstance(value, list | tuple):
        items = [change(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in value.items():
            changed[key] = change(item)
        return changed
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, change(getattr(value, field.name)))
        return record
    return value


def moved(batch: Any, device: torch.device) -> Any:
    """Return the batch with all its tensors on the device."""
    if isinstance(batch, torch.Tensor):
        if batch.device == device:
            return batch
        return batch.to(device, non_blocking=device.type == "cuda")
    if type(batch) is list:  # Torch collates rows into a list, so this case gets a fast path.
        return [moved(item, device) for item in batch]
    if callable(getattr(batch, "to", None)):
        return batch.to(device)
    return _mapped(batch, lambda item: moved(item, device))


def plain(state: Any) -> Any:
    """Return the state with numpy's numbers and arrays turned into Python's numbers and lists.

    `weights_only` refuses numpy's types, and a schedule easily puts one in a learning rate.
    """
    if isinstance(state, numpy.generic | numpy.ndarray):
        return state.tolist()
    return _mapped(state, plain)


def size_of(batch: Any) -> int:
    """Return the samples in a batch, going by its first tensor or array, or 0 if it has none."""
    if isinstance(batch, torch.Tensor | numpy.ndarray):
        return len(batch) if batch.ndim else 0
    sizes: list[int] = []
    _mapped(batch, lambda item: sizes.append(size_of(item)))
    return next(filter(None, sizes), 0)
