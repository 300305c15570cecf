"""Which of a Compute Engine zone's machine types fit a need."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..protocol import Need
from . import cards


@dataclass(frozen=True)
class Card:
    """A model of GPU that Compute Engine offers."""

    name: str
    memory_gb: int
    sku: str
    """A pattern for its name in the price list."""
    n1_cpus: int = 0
    """The most vCPUs for each GPU, if this model is attached to N1 machines."""
    local_ssd_gb: int = 0
    """The local SSD that comes with each GPU, and is charged for."""


CARDS = {
    "nvidia-tesla-t4": Card("Tesla T4", 16, "T4", n1_cpus=24),
    "nvidia-l4": Card("L4", 24, "L4"),
    "nvidia-tesla-a100": Card("A100 SXM4", 40, "A100(?: 40GB)?"),
    "nvidia-a100-80gb": Card("A100 SXM4", 80, "A100 80GB", local_ssd_gb=375),
    "nvidia-h100-80gb": Card("H100 SXM", 80, "H100(?: 80GB)?", local_ssd_gb=750),
}
_WITH_GPUS = re.compile(r"a2-(high|mega|ultra)gpu-\d+g|a3-highgpu-8g|g2-standard-\d+")
_PLAIN = re.compile(r"(n1|e2)-(standard|highmem)-\d+")
_CPUS_FOR_EACH_GPU = 4


@dataclass(frozen=True)
class Shape:
    """A machine type, together with its GPUs."""

    machine: str
    cpus: int
    memory_gb: float
    card: str | None = None
    gpus: int = 0

    @property
    def family(self) -> str:
        return self.machine.partition("-")[0]


def fitting(machines: list[Any], accelerators: list[Any], need: Need) -> list[Shape]:
    """Return, for each model of GPU, the smallest shape that meets the need."""
    best: dict[str | None, Shape] = {}
    shapes = (shape for row in machines for shape in _shapes(row, accelerators, need))
    for shape in sorted(shapes, key=lambda shape: (shape.gpus, shape.cpus, shape.memory_gb)):
        card = CARDS.get(shape.card or "")
        if (
            shape.gpus >= need.gpus
            and shape.cpus >= (need.cpus or 1)
            and shape.memory_gb >= (need.memory_gb or 0)
            and (not need.gpus or (card and cards.fits(card.name, card.memory_gb, "cuda", need)))
        ):
            best.setdefault(shape.card, shape)
    return list(best.values())


def _shapes(row: Any, accelerators: list[Any], need: Need) -> Iterator[Shape]:
    name, cpus, memory = row["name"], row["guestCpus"], row["memoryMb"] / 1024
    if "deprecated" in row:
        return
    if need.gpus and _WITH_GPUS.fullmatch(name):
        built_in = row["accelerators"][0]
        card, count = built_in["guestAcceleratorType"], built_in["guestAcceleratorCount"]
        yield Shape(name, cpus, memory, card, count)
    elif not need.gpus and _PLAIN.fullmatch(name) and name.startswith("e2"):
        yield Shape(name, cpus, memory)
    elif need.gpus and _PLAIN.fullmatch(name) and name.startswith("n1"):
        count = 1 << (need.gpus - 1).bit_length()  # They are attached in powers of two.
        for kind in accelerators:
            most = CARDS[kind["name"]].n1_cpus * count if kind["name"] in CARDS else 0
            enough = _CPUS_FOR_EACH_GPU * count <= cpus <= most
            if enough and count <= kind["maximumCardsPerInstance"]:
                yield Shape(name, cpus, memory, kind["name"], count)
