"""The kinds of targets, and the facts in which they differ.

Code asks a kind for one of these facts instead of testing its name, so that a new kind needs only
a row here and a class in `targets`. SSH is a way to reach a kind, and so has no row.
"""

from __future__ import annotations

from dataclasses import dataclass

from .errors import PlatformError
from .site import ALLOCATION, CLOUD, HELD_HERE, HELD_SLURM, HOST, LOCAL, SLURM, Site


@dataclass(frozen=True)
class Kind:
    """The facts about one kind of target."""

    name: str
    queued: bool = False
    """Whether a job may wait its turn there, as opposed to being started at once by its caller."""
    batch: bool = False
    """Whether a job goes to a scheduler as a batch script. Its class is then a BatchTarget."""
    in_scheduler: bool = False
    """Whether a job runs inside a scheduler's allocation, which the scheduler may end."""
    locks_devices: bool = False
    """Whether a job locks its GPUs and cores, because nothing else shares them out."""
    rented: bool = False
    """Whether the machines are rented for the job, and cost money until they are given back."""
    configurable: bool = False
    """Whether a target in the configuration may have this as its `kind`."""
    held: bool = False
    """Whether a job runs in an allocation that `ddpw allocate` holds."""


KINDS = {
    kind.name: kind
    for kind in (
        Kind(LOCAL),
        Kind(ALLOCATION, in_scheduler=True),
        Kind(SLURM, queued=True, batch=True, in_scheduler=True, configurable=True),
        Kind(HOST, queued=True, locks_devices=True, configurable=True),
        Kind(CLOUD, queued=True, rented=True),
        Kind(HELD_SLURM, in_scheduler=True, held=True),
        Kind(HELD_HERE, held=True),
    )
}
CONFIGURABLE = tuple(name for name, kind in KINDS.items() if kind.configurable)


def kind_of(target: str, site: Site) -> Kind:
    """Return the kind of the target with this name and these settings."""
    # The jobs of these two targets are stored with the default site, whose kind is Slurm.
    name = target if target in (LOCAL, ALLOCATION) and site.kind != HELD_HERE else site.kind
    if name not in KINDS:
        raise PlatformError(
            f"The target {target!r} is of the kind {name!r}, and this release knows only "
            f"{', '.join(KINDS)}. Upgrade ddpw-hpc."
        )
    return KINDS[name]


def is_queued(target: str) -> bool:
    """Whether a job may wait its turn on a target whose settings have not been read yet."""
    return kind_of(target, Site()).queued
