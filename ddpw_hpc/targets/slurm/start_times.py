"""When a job would start on each partition. Nothing is submitted."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...spec.errors import UnschedulableError
from ...spec.platform import Platform
from ...spec.site import Site
from ...transport import here
from ..probe import Partition
from . import cluster, partition_fit
from .submit import sbatch_environment

# Estimates are taken one after another, so those this close to the earliest count as equal.
_SAME_TIME = 60


@dataclass(frozen=True)
class Offer:
    """When the job would start on one partition, or why it cannot run there."""

    partition: Partition
    start: float | None = None
    reason: str | None = None
    """Why the job cannot run there."""


def offers(platform: Platform, chosen: Mapping[str, Any]) -> list[Offer]:
    demand = partition_fit.Demand.of(platform, chosen)
    return [
        Offer(partition, reason=why)
        if (why := partition_fit.refusal(demand, partition))
        else _estimate(partition, chosen)
        for partition in cluster.probe()
    ]


def _estimate(partition: Partition, chosen: Mapping[str, Any]) -> Offer:
    options = {**chosen, "partition": partition.name, "output": os.devnull}
    flags = [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()
    ]
    environment = sbatch_environment(os.environ, options)
    reply = here.run(["sbatch", "--test-only", *flags, "--wrap=true"], environment, timeout=60)
    if reply.ok and (start := re.search(r"to start at (\d{4}-\S+)", reply.error + reply.out)):
        return Offer(partition, time.mktime(time.strptime(start[1], "%Y-%m-%dT%H:%M:%S")))
    return Offer(partition, reason=f"Slurm said: {reply.error or 'nothing'}")


def best(found: list[Offer], site: Site) -> Offer | None:
    """Return the partition's offer that starts first, or None if no offer is allowed.

    A tie goes to the safest partition: one that is not preemptible, then the default, then the one
    with the longest time limit.
    """
    allowed = [
        o for o in found if o.start and (site.allow_preemptible or not o.partition.preemptible)
    ]
    earliest = max(min((offer.start or 0 for offer in allowed), default=0), time.time())
    equals = [offer for offer in allowed if (offer.start or 0) <= earliest + _SAME_TIME]
    return min(equals, key=_risk, default=None)


def _risk(offer: Offer) -> tuple[bool, bool, float]:
    partition = offer.partition
    return partition.preemptible, not partition.is_default, -(partition.max_minutes or math.inf)


def choose(platform: Platform, site: Site, chosen: Mapping[str, Any]) -> str:
    """Return the name of the best partition, or raise UnschedulableError with each one's reason."""
    found = offers(platform, chosen)
    if offer := best(found, site):
        return offer.partition.name
    excluded = "it is preemptible, and the target does not set allow_preemptible."
    reasons = "".join(
        f"\n  {o.partition.name}: {' '.join((o.reason or excluded).split())}" for o in found
    )
    raise UnschedulableError({platform.target: f"no partition can run the job.{reasons}"})
