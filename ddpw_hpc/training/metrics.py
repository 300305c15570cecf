"""Averaging what the steps return over samples and ranks, without a device wait at each step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import torch

from ..spec.errors import ArgumentTypeError

Sums = dict[str, list[float]]
"""For each metric: the sum of its values weighted by their samples, and the number of samples."""
_MOST_WAITING = 4096


def named(output: Any, method: str) -> Mapping[str, Any]:
    """Check what a step returned, and return it as single numbers by name."""
    if isinstance(output, torch.Tensor) and not output.ndim:
        return {"loss": output}
    values = output if isinstance(output, Mapping) else {} if output is None else {"loss": output}
    for name, value in values.items():
        if not (value.numel() == 1 if isinstance(value, torch.Tensor) else isinstance(value, Real)):
            what = f"of shape {list(value.shape)}" if hasattr(value, "shape") else f"{value!r:.60}"
            raise ArgumentTypeError(
                f"{method} must return a loss, or a dict of single numbers, and its {name!r} is "
                f"{what}. Return the mean over the batch."
            )
        if name in ("epoch", "step") or not isinstance(name, str):
            raise ArgumentTypeError(f"{method} cannot name a metric {name!r}. Choose another name.")
    return values


class Meter:
    """One rank's sums. Values stay on their device until the sums are asked for."""

    def __init__(self, sums: Mapping[str, Sums] | None = None) -> None:
        self._sums = dict(sums or {"epoch": {}, "recent": {}})
        self._waiting: list[tuple[str, Any, int]] = []

    def add(self, values: Mapping[str, Any], size: int) -> None:
        """Add the values of a batch of `size` samples."""
        for name, value in values.items():
            if isinstance(value, torch.Tensor):
                # Copy it, as it may be a view that keeps a large tensor alive, or be changed in
                # place.
                value = value.item() if value.is_cpu else value.detach().clone()
            self._waiting.append((name, value, size))
        if len(self._waiting) > _MOST_WAITING:
            self.sums()

    def sums(self) -> dict[str, Sums]:
        """Return the sums of the `epoch` and of the `recent` steps.

        The values are always added in the same order, so the times of the calls do not affect the
        result.
        """
        for name, value, size in self._waiting:
            for sums in self._sums.values():
                pair = sums.setdefault(name, [0.0, 0])
                pair[0] += float(value) * size
                pair[1] += size
        self._waiting.clear()
        return self._sums

    def take(self, span: str) -> Sums:
        """Return the sums of `epoch` or of `recent`, and reset them."""
        taken, self._sums[span] = self.sums()[span], {}
        return taken


def means(of_ranks: Iterable[Sums]) -> dict[str, float]:
    """Return each metric's mean over the samples of all ranks."""
    pairs: dict[str, list[list[float]]] = {}
    for sums in of_ranks:
        for name, pair in sums.items():
            pairs.setdefault(name, []).append(pair)
    return {name: sum(p[0] for p in own) / sum(p[1] for p in own) for name, own in pairs.items()}
