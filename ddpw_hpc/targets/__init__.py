"""The places where a job can run, behind one small protocol."""

from __future__ import annotations

from ..spec.errors import UnschedulableError, did_you_mean
from .protocol import Target

_NAMES = ("local", "slurm")


def target_named(name: str) -> Target:
    if name == "local":
        from .local import Local

        return Local()
    if name == "slurm":
        from .slurm import Slurm

        return Slurm()
    reason = f"there is no such target; there are {' and '.join(_NAMES)}."
    raise UnschedulableError({name: reason + did_you_mean(name, _NAMES)})
