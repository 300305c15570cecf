"""Resolving visibility masks to physical GPUs. A mask that leaves any doubt resolves to None."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence


def resolve(mask: str | None, uuids: Sequence[str]) -> list[int] | None:
    """Return the position in `uuids` of each GPU that the mask shows, in the mask's order.

    `uuids` lists all GPUs before the mask is applied.
    """
    if mask is None:
        return list(range(len(uuids)))
    chosen: list[int] = []
    for token in map(str.strip, mask.split(",") if mask.strip() else ()):
        if token == "-1":
            break
        if token.isascii() and token.isdecimal() and len(token) < 10:
            matches = [int(token)] if int(token) < len(uuids) else []
        elif token.startswith("GPU-") and token != "GPU-":
            matches = [i for i, uuid in enumerate(uuids) if uuid.lower().startswith(token.lower())]
        else:
            return None
        if len(matches) != 1 or matches[0] in chosen:
            return None
        chosen += matches
    return chosen


def resolve_rocm(environment: Mapping[str, str], uuids: Sequence[str]) -> list[int] | None:
    """Return the position in `uuids` of each GPU that ROCm's masks leave visible.

    ROCr's mask filters first. HIP then filters what is left, by either of two variables, which must
    agree.
    """
    base = resolve(environment.get("ROCR_VISIBLE_DEVICES"), uuids)
    if base is None:
        return None
    names = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"} & set(environment)
    overlays = [resolve(environment[name], [uuids[i] for i in base]) for name in names]
    if not overlays:
        return base
    if overlays[0] is None or overlays[0] != overlays[-1]:
        return None
    return [base[ordinal] for ordinal in overlays[0]]


def gpu_mask(entries: list[str]) -> dict[str, str]:
    """Return the variables that show a process only these GPUs."""
    names = {"CUDA_VISIBLE_DEVICES"} | {"HIP_VISIBLE_DEVICES"} & os.environ.keys()
    return dict.fromkeys(names, ",".join(entries))


def locked_mask(entries: list[str]) -> dict[str, str]:
    """Return the variables that show a process only these locked GPUs.

    They also set the order, because locks count devices as the driver does, and CUDA by default
    does not.
    """
    return gpu_mask(entries) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
