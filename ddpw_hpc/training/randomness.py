"""The global generators of `random`, numpy and torch: seeding, saving and restoring them."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy.random
import torch

CPU = torch.device("cpu")


def derive(*parts: object) -> int:
    """Return a seed for one purpose, by hashing the parts.

    Merely adding an epoch to a seed would make runs with neighbouring seeds overlap.
    """
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest(), "little")


def seed(value: int, device: torch.device = CPU) -> None:
    random.seed(value)
    numpy.random.seed(value)
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(value)


def state(device: torch.device = CPU) -> dict[str, Any]:
    found = {
        "random": random.getstate(),
        "numpy": numpy.random.get_state(legacy=False),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        found[device.type] = getattr(torch, device.type).get_rng_state(device)
    return found


def restore(saved: dict[str, Any], device: torch.device = CPU) -> None:
    random.setstate(saved["random"])
    numpy.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["cpu"])
    if device.type != "cpu" and device.type in saved:
        getattr(torch, device.type).set_rng_state(saved[device.type], device)


@contextmanager
def aside(value: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the generators for a block and restore them after it, so the training is unaffected."""
    before = state(device)
    seed(value, device)
    try:
        yield
    finally:
        restore(before, device)


class Seeded:
    """An index that seeds the DataLoader worker that unpickles it, just before it is fetched.

    A batch then does not depend on which worker makes it, or on what that worker made before. The
    dataset also needs no wrapper, which `get_worker_info().dataset` would show.
    """

    def __init__(self, index: Any, value: int) -> None:
        self._arguments = (index, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_for, self._arguments


def _seed_for(index: Any, value: int) -> Any:
    seed(value)
    return index
