"""The kind of device that a task runs on."""

from __future__ import annotations

from enum import Enum

from .errors import PlatformError, did_you_mean


class Device(Enum):
    AUTO = "auto"
    """GPUs if any are asked for, and else CPUs. A Platform replaces it with the device chosen."""
    CPU = "cpu"
    GPU = "gpu"
    SLURM = "slurm"
    """Short for `target="slurm"` on GPUs, or on CPUs with `n_gpus_per_node=0`."""
    MPS = "mps"

    @staticmethod
    def from_str(device: str) -> Device:
        """Return the device of this name, ignoring case."""
        names = [member.value for member in Device]
        name = device.strip().lower()
        if name in names:
            return Device(name)
        hint = " Did you mean 'gpu'?" if name.startswith("cuda") else did_you_mean(name, names)
        raise PlatformError(f"device must be one of {', '.join(names)}, not {device!r}.{hint}")
