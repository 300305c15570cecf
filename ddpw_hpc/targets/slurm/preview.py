"""What Slurm would make of a job that is not submitted. This runs where Slurm's commands are."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from ...store import runtime
from ...store.folder import Launch
from ...store.home import store_for
from ...store.schema import Manifest
from . import option_names, start_times
from . import script as batch


def _imagined(manifest: Manifest) -> Launch:
    """Return a launch that exists only in memory, to render a script for or to ask Slurm about."""
    return store_for(manifest.site).job(manifest.id).under(manifest).launch(0)


def best_partition(manifest: Manifest) -> str:
    launch = _imagined(manifest)
    return start_times.choose(launch.job.platform, manifest.site, batch.options(launch))


def script(manifest: Manifest, dependencies: Callable[[Launch], list[str]]) -> str:
    """Return the batch script that would go to sbatch. Only the job's id would differ."""
    fields = manifest.platform
    if fields.get("partition") == "auto":
        fields = fields | {"partition": best_partition(manifest)}
    frozen = runtime.freeze(store_for(manifest.site))
    launch = _imagined(dataclasses.replace(manifest, platform=fields, runtime=str(frozen)))
    option_names.warn_of_misspellings(launch.job.platform.slurm_additional_parameters)
    chosen = batch.options(launch, dependencies(launch))
    return batch.render(launch, batch.for_site(launch.job.platform, chosen))


def estimates(manifest: Manifest) -> list[dict[str, Any]]:
    """Return a row for each partition, with when the job would start there or why it would not."""
    launch = _imagined(manifest)
    found = start_times.estimates(launch.job.platform, batch.options(launch))
    best = start_times.best(found, manifest.site)
    return [
        {
            "partition": estimate.partition.name,
            "start": estimate.start,
            "reason": estimate.reason,
            "preemptible": estimate.partition.preemptible,
            "auto": estimate is best,
        }
        for estimate in found
    ]
