"""Which of a machine's GPUs a Platform can use."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from ..spec.platform import Platform, device_type
from .gpus import Gpu


def needed(platform: Platform) -> int:
    """Return how many GPUs each of the job's nodes takes."""
    return 1 if device_type(platform) == "mps" else platform.n_gpus_per_node


def vendors(platform: Platform) -> tuple[str, ...]:
    if device_type(platform) == "mps":
        return ("mps",)
    either = ("cuda", "rocm")
    return tuple(vendor for vendor in either if vendor == platform.accelerator) or either


def sold_as(memory_gb: float) -> int:
    """Return the memory size on a card's label, given the size that its driver reports.

    The driver reports a little less than the label, and with ECC a sixteenth less.
    """
    without_ecc = memory_gb * 16 / 15
    label = round(without_ecc / 8) * 8
    return label if label and abs(without_ecc - label) < 0.1 else math.ceil(memory_gb)


def _words(text: str) -> list[str]:
    return re.findall("[a-z0-9]+", text.lower().replace("gb", "g"))


def is_of_type(name: str, gpu_type: str) -> bool:
    """Whether a GPU's name matches `gpu_type`, compared by whole words.

    So `rtx4090` matches a `GeForce RTX 4090`, and `a10` does not match an `A100`.
    """
    words = _words(name)
    runs = {"".join(words[a:b]) for b in range(len(words) + 1) for a in range(b)}
    return runs.issuperset(_words(gpu_type) or [""])


def suitable(devices: Iterable[Gpu], platform: Platform) -> list[Gpu]:
    """Return the GPUs of the vendor, type and memory that the Platform asks for, busy or not."""
    return [
        gpu
        for gpu in devices
        if gpu.vendor in vendors(platform)
        and (not platform.gpu_type or is_of_type(gpu.name, platform.gpu_type))
        and sold_as(gpu.memory_gb or 0) >= (platform.gpu_memory_gb or 0)
    ]


def short_name(gpu: Gpu) -> str:
    return re.sub(
        r"\b(NVIDIA|GeForce|Tesla|Instinct) |AMD (?!GPU)|[- ](SXM|PCIE|PCIe).*", "", gpu.name
    )
