"""The places where a job can run, behind one small protocol."""

from __future__ import annotations

from ..spec.site import ALLOCATION, LOCAL
from .protocol import Target


def target_named(name: str) -> Target:
    """Every configured target is a Slurm cluster, so opening a job needs no configuration."""
    if name == LOCAL:
        from .local import Local

        return Local()
    if name == ALLOCATION:
        from .allocation import Allocation

        return Allocation()
    from .slurm import Slurm

    return Slurm()
