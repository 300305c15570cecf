"""Whether a provider's GPU is the one that a user asked for."""

from __future__ import annotations

import re

from ....machine.gpu_matching import is_of_type
from ..protocol import Need

HOURS_A_MONTH = 730
# In the name of a slice, such as `MIG 1g.24gb`, the first number is no size.
_SIZE = re.compile(r"(?<![a-z0-9])([0-9]{1,4}) ?gi?b?(?![a-z0-9]|\.[0-9])", re.IGNORECASE)
_SLICE = re.compile(r"(?<![a-z])mig(?![a-z])", re.IGNORECASE)


def split(gpu_type: str) -> tuple[str, int | None]:
    """Return the model and the GB in a GPU type, such as `a100` and 80 for `a100-80gb`."""
    size = _SIZE.search(gpu_type)
    return _SIZE.sub(" ", gpu_type).strip(" -_."), int(size[1]) if size else None


def is_model(name: str, need: Need) -> bool:
    model, size = split(need.gpu_type or "")
    if not need.gpu_type or (size and not model):
        return True
    if _SLICE.search(name) and not size and not _SLICE.search(model):
        return False  # A model's name means the whole card.
    return is_of_type(f"{'AMD' if need.vendor == 'rocm' else 'NVIDIA'} {name}", model)


def fits(name: str, memory_gb: float, vendor: str, need: Need) -> bool:
    """Whether a GPU has the vendor, model and memory that are needed.

    A size in the requested type is compared with `memory_gb`, because providers often leave the
    size out of a name.
    """
    return (
        vendor == need.vendor
        and is_model(name, need)
        and split(need.gpu_type or "")[1] in (None, memory_gb)
        and memory_gb >= (need.gpu_memory_gb or 0)
    )


def label(name: str, memory_gb: float) -> str:
    return name if split(name)[1] else f"{name} {memory_gb:g}GB"
