"""The places where a job can run. Each kind has a class that meets one small protocol."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..spec.kinds import Kind, kind_of
from ..spec.site import ALLOCATION, CLOUD, HELD_HERE, HELD_SLURM, HOST, LOCAL, SLURM, Site
from ..store.folder import JobFolder
from .protocol import BatchTarget, DirectTarget, Target

# The module and the class of each kind. A command imports only the one that it needs.
CLASSES = {
    LOCAL: ("local", "Local"),
    ALLOCATION: ("allocation", "Allocation"),
    SLURM: ("slurm.target", "Slurm"),
    HOST: ("host", "Host"),
    CLOUD: ("cloud.target", "Rented"),
    HELD_SLURM: ("held", "Held"),
    HELD_HERE: ("held", "Held"),
}


def _instance(kind: Kind) -> Any:
    module, name = CLASSES[kind.name]
    return getattr(import_module(f".{module}", __name__), name)()


def target_of(job: JobFolder) -> Target:
    """Return a job's target. Its folder says all that is needed, so no configuration is read."""
    if job.manifest.away and not job.kind.rented:
        from .remote import Remote

        return Remote()
    target: Target = _instance(job.kind)
    return target


def target_named(name: str, site: Site) -> DirectTarget:
    """Return a target that this machine reaches without SSH."""
    target: DirectTarget = _instance(kind_of(name, site))
    return target


def batch_target(name: str, site: Site) -> BatchTarget:
    """Return a target whose kind has `batch`."""
    target: BatchTarget = _instance(kind_of(name, site))
    return target
