"""What the keep loop needs from each kind of GPU. Tests put CPU tensors in their place."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..machine import gpu_telemetry, gpus
from ..spec.errors import NoGPUError


def _torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise NoGPUError(
            f"No GPU can be held: that needs torch, which {sys.executable} cannot import "
            f'({error}). Run `pip install "ddpw-hpc[torch]"`.'
        ) from None
    return torch


class Cuda:
    """The backend for NVIDIA GPUs, and the base class of the others."""

    vendor, label = "cuda", "CUDA"
    sampling = 2.0
    """The seconds that work can stay in a reading. NVML reports its last whole period, up
    to 1 s.
    """

    def count(self) -> int:
        """Return the number of visible GPUs that torch can start."""
        torch = _torch()
        is_ours = bool(torch.version.hip) == (self.vendor == "rocm")
        return int(torch.cuda.device_count()) if is_ours else 0

    def select(self, rank: int) -> Any:
        """Make a GPU this thread's current device, and return its `torch.device`."""
        _torch().cuda.set_device(rank)
        return _torch().device("cuda", rank)

    def allocate(self, device: Any, elements: int) -> Any:
        return _torch().zeros(elements, dtype=_torch().float32, device=device)

    def synchronize(self) -> None:
        _torch().cuda.current_stream().synchronize()

    def clear_cache(self) -> None:
        _torch().cuda.empty_cache()

    @contextmanager
    def watching(self, rank: int) -> Iterator[Callable[[], int | None]]:
        """Yield a function that returns the GPU's utilisation, or None if that is unknown."""
        with gpu_telemetry.sensors(self.vendor) as sensors:
            yield lambda: sensors[rank]().utilisation if rank < len(sensors) else None


class Rocm(Cuda):
    """The backend for AMD GPUs, which torch also drives through `torch.cuda`."""

    vendor, label = "rocm", "ROCm"


class Mps(Cuda):
    """The backend for Apple's GPU. It has no telemetry, so its utilisation is always unknown."""

    vendor, label = "mps", "Apple"

    def count(self) -> int:
        return int(_torch().backends.mps.is_available())

    def select(self, rank: int) -> Any:
        return _torch().device("mps")

    def synchronize(self) -> None:
        _torch().mps.synchronize()

    def clear_cache(self) -> None:
        _torch().mps.empty_cache()


Backend = Cuda
BY_VENDOR: dict[str, Backend] = {backend.vendor: backend for backend in (Cuda(), Rocm(), Mps())}


def find(*vendors: str) -> tuple[Backend, int]:
    """Return the first backend that finds GPUs here, and how many it finds.

    It tries the given vendors, or by default all, and raises NoGPUError if none has a GPU.
    """
    for vendor in vendors or BY_VENDOR:
        if count := BY_VENDOR[vendor].count():
            return BY_VENDOR[vendor], count
    kind = f"{BY_VENDOR[vendors[0]].label} " if len(vendors) == 1 else ""
    raise NoGPUError(
        f"No GPU can be held: torch {_torch().__version__} finds no {kind}GPU on this "
        f"machine{gpus.describe_mask()}."
    )
