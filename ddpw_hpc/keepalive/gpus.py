"""Which GPUs this process may use, found without starting CUDA and without torch."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_ASK_DRIVER = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""


@dataclass(frozen=True)
class Reading:
    utilisation: int
    """Percent of the last sampling period in which a kernel ran."""
    used: int
    total: int


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _nvidia_count() -> int:
    with suppress(Exception), _nvml() as nvml:  # No driver, or no nvidia-ml-py.
        return int(nvml.nvmlDeviceGetCount())
    if not any(os.path.exists(path) for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")):
        return 0
    # A driver without NVML. Asking it starts CUDA, so another process does.
    unmasked = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    asked = subprocess.run([sys.executable, "-c", _ASK_DRIVER], capture_output=True, env=unmasked)
    return int(asked.stdout or 0)


def _amd_count() -> int:
    count = 0
    for node in Path("/sys/class/kfd/kfd/topology/nodes").glob("*/gpu_id"):
        with suppress(OSError):  # A cgroup forbids reading the GPUs of other jobs.
            count += node.read_text().strip() != "0"  # CPUs are listed too, with id 0.
    mask = os.environ.get("ROCR_VISIBLE_DEVICES")
    return count if mask is None else len(apply_mask(mask, count))


def apply_mask(mask: str | None, count: int) -> list[str]:
    """The entries of a CUDA_VISIBLE_DEVICES that count. CUDA stops at the first invalid one."""
    if mask is None or count == 0:
        return [str(index) for index in range(count)]
    entries: list[str] = []
    for entry in (entry.strip() for entry in mask.split(",")):
        if not (entry.startswith(("GPU-", "MIG-")) or (entry.isdecimal() and int(entry) < count)):
            break
        if entry in entries:
            return []
        entries.append(entry)
    return entries


def visible() -> list[str]:
    """One entry for each usable GPU, in a form that CUDA_VISIBLE_DEVICES accepts."""
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if count := _nvidia_count():
        return apply_mask(mask, count)
    return apply_mask(os.environ.get("HIP_VISIBLE_DEVICES", mask), _amd_count())


def describe_mask() -> str:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if mask is None else f" (CUDA_VISIBLE_DEVICES={mask!r})"


def readings() -> list[Reading]:
    """The load of each visible NVIDIA GPU; nothing where there is no telemetry."""
    with suppress(Exception), _nvml() as nvml:
        found = []
        for entry in apply_mask(os.environ.get("CUDA_VISIBLE_DEVICES"), nvml.nvmlDeviceGetCount()):
            if entry.isdecimal():
                handle = nvml.nvmlDeviceGetHandleByIndex(int(entry))
            else:
                handle = nvml.nvmlDeviceGetHandleByUUID(entry)
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            load = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
            found.append(Reading(int(load), int(memory.used), int(memory.total)))
        return found
    return []
