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
from . import cluster, partition_fit, script
from .submit import sbatch_environment

# Estimates are taken one after another, so those this close to the earliest count as equal.
_SAME_TIME = 60


@dataclass(frozen=True)
class Estimate:
    """When the job would start on one partition, or why it cannot run there."""

    partition: Partition
    start: float | None = None
    reason: str | None = None
    """Why the job cannot run there."""


def estimates(platform: Platform, chosen: Mapping[str, Any]) -> list[Estimate]:
    demand = partition_fit.Demand.of(platform, chosen)
    return [
        Estimate(partition, reason=why)
        if (why := partition_fit.refusal(demand, partition))
        else _ask(partition, script.for_site(platform, {**chosen, "partition": partition.name}))
        for partition in cluster.probe()
    ]


def _ask(partition: Partition, chosen: Mapping[str, Any]) -> Estimate:
    options = {**chosen, "output": os.devnull}
    flags = [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()
    ]
    environment = sbatch_environment(os.environ, options)
    reply = here.run(["sbatch", "--test-only", *flags, "--wrap=true"], environment, timeout=60)
    if reply.ok and (start := re.search(r"to start at (\d{4}-\S+)", reply.error + reply.out)):
        return Estimate(partition, time.mktime(time.strptime(start[1], "%Y-%m-%dT%H:%M:%S")))
    return Estimate(partition, reason=f"Slurm said: {reply.error or 'nothing'}")


def best(found: list[Estimate], site: Site) -> Estimate | None:
    """Return the estimate that starts first, or None if no partition is allowed.

    A tie goes to the safest partition: one that is not preemptible, then the default, then the one
    with the longest time limit.
    """
    allowed = [
        e for e in found if e.start and (site.allow_preemptible or not e.partition.preemptible)
    ]
    earliest = max(min((estimate.start or 0 for estimate in allowed), default=0), time.time())
    equals = [estimate for estimate in allowed if (estimate.start or 0) <= earliest + _SAME_TIME]
    return min(equals, key=_risk, default=None)


def _risk(estimate: Estimate) -> tuple[bool, bool, float]:
    partition = estimate.partition
    return partition.preemptible, not partition.is_default, -(partition.max_minutes or math.inf)


def choose(platform: Platform, site: Site, chosen: Mapping[str, Any]) -> str:
    """Return the name of the best partition, or raise UnschedulableError with each one's reason."""
    found = estimates(platform, chosen)
    if estimate := best(found, site):
        return estimate.partition.name
    excluded = "it is preemptible, and the target does not set allow_preemptible."
    reasons = "".join(
        f"\n  {e.partition.name}: {' '.join((e.reason or excluded).split())}" for e in found
    )
    raise UnschedulableError({platform.target: f"no partition can run the job.{reasons}"})
