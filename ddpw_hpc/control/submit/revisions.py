"""The manifest for a retry that changes a job: checking the changes, and preparing for them.

Nothing here alters what an earlier launch uses. The changes take effect when the launch that holds
the new manifest is added, so a refusal, or the loser of two retries, leaves the job as it was.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...spec.errors import DdpwError, PlatformError, UnschedulableError
from ...spec.kinds import kind_of
from ...spec.platform import Platform, to_json
from ...store import manifests, runtime, snapshots
from ...store.folder import JobFolder
from ...store.home import Home, remove
from ...store.schema import Manifest
from ...targets import batch_target, target_of
from ..bundle.secret_check import check_secrets
from ..config.platform_text import overlaid
from ..placement import survey
from . import in_allocation, refreshing

_FIXED = {
    "target": "its checkpoints are where it ran",
    "fallback_targets": "its checkpoints are where it ran",
    "on_unschedulable": "its target has been chosen",
    "name": "that is how it is found",
    "after": "it has its place in a chain",
    "engine": "its task was prepared for that engine",
    "source": "its files are laid out for that setting",
    "upon_finish": "that function is stored with its task",
    "trials_per_gpu": "its workers were sized for that number",
    "trials_per_node": "its workers were sized for that number",
    "tracking": "its run has been named",
}
_MERGED = {"env", "setup", "template_options", "slurm_additional_parameters"}
"""The fields in which a target's defaults are merged with the job's own values."""


def platform_with(job: JobFolder, changes: Mapping[str, Any]) -> Platform:
    """Return the job's Platform with these changes, or raise if one is wrong or cannot be made."""
    old = job.platform
    # A value is checked before it is merged, so that a wrong type is reported as such.
    Platform(**{name: value for name, value in changes.items() if name in _MERGED})
    base = old.replace(**{name: None for name in _MERGED & {*changes} if changes[name] is None})
    fields = {n: value for n, value in changes.items() if value is not None or n not in _MERGED}
    new = overlaid(base, fields) if changes else old
    for name, why in _FIXED.items():
        if getattr(new, name) != getattr(old, name):
            raise PlatformError(
                f"A retry cannot change the {name} of job {job.id}, because {why}. "
                "Submit a new job for that."
            )
    return new


def checked(job: JobFolder, changes: Mapping[str, Any], *, refresh: bool) -> Manifest | None:
    """Return the manifest for a retry, still with the old code, or None if nothing changes."""
    own, platform = job.manifest, platform_with(job, changes)
    if platform.allocation or job.kind.held:
        platform = _in_allocation(job, platform)
    names = manifests.differing(to_json(job.platform), fields := to_json(platform))
    refresh = refresh and refreshing.is_needed(job)
    if not names and not refresh:
        return None
    if "include" in names and not refresh:
        raise PlatformError("include applies when the code is frozen. Add --refresh to change it.")
    revision = os.urandom(4).hex()
    manifest = dataclasses.replace(
        own,
        platform=fields,
        revision=revision,
        changed=list(dict.fromkeys([*own.changed, *names])),
        code_folder=f"code-{revision}" if refresh else own.code_folder,
    )
    new = job.under(manifest)
    check_secrets(new)
    if job.kind.rented:
        from ...targets.cloud import terms

        terms.check(platform, is_sweep=bool(own.sweep))
    elif own.away:
        _check_places(job, names)
    target_of(new).check(platform)
    if names and not job.kind.rented:
        _check_fit(new)
    return manifest


def _in_allocation(job: JobFolder, platform: Platform) -> Platform:
    """Return the Platform with the id of the allocation that it names, if the job fits there."""
    if not (platform.allocation and job.kind.held):
        raise PlatformError(
            f"A retry cannot move job {job.id} into or out of a held allocation. Submit a new job "
            "for that."
        )
    holder = in_allocation.running(Home.default(), platform.allocation)
    in_allocation.check(holder, platform, ["target"])
    return platform.replace(allocation=holder.id)


def _check_places(job: JobFolder, names: list[str]) -> None:
    """Refuse the changes that the machines of a job behind SSH cannot take."""
    places = job.places()
    on_hosts = any(kind_of(place.target, place.site).locks_devices for place in places)
    for name in names:
        values = [place.platform.get(name) for place in places]
        if name == "template":
            why = "its template was sent with the job"
        elif name == "n_nodes" and on_hosts:
            why = "each of its nodes has its own host"
        elif name in _MERGED and values != [job.manifest.platform.get(name)] * (len(places) or 1):
            why = "each of its targets has its own value"
        else:
            continue
        raise PlatformError(
            f"A retry cannot change the {name} of job {job.id} on {job.where}, because {why}. "
            "Submit a new job for that."
        )


def _check_fit(job: JobFolder) -> None:
    """Probe the job's machines where a submission would, and refuse if it no longer fits."""
    own = [] if job.manifest.away else [(job.platform, job.manifest.site)]
    targets = [*own, *((Platform(**place.platform), place.site) for place in job.places())]
    if targets := [target for target in targets if survey.needs_probe(*target)]:
        from ..placement import fit, target_probes

        for (platform, site), probe in zip(targets, target_probes.probe_all(targets), strict=True):
            verdict = fit.assess(fit.Candidate(platform.target, platform, site, probe), alone=True)
            if isinstance(verdict, str):
                raise UnschedulableError({platform.target: verdict})


@contextmanager
def prepared(job: JobFolder, manifest: Manifest | None) -> Iterator[Manifest | None]:
    """Make all that a new manifest needs, and yield it complete, for the block to launch.

    What was made is removed again unless a launch has that manifest afterwards.
    """
    if manifest is None:
        yield None
        return
    old, store = job.under(job.manifest), Home(job.path.parents[1])
    is_refreshed = manifest.code_folder != old.manifest.code_folder
    try:
        if not manifest.away:
            _check_runtime(old)
        if is_refreshed and not manifest.is_delivered:
            manifest = refreshing.frozen_again(old, manifest, store)
        if not manifest.away:
            # The stored runtime may be too old to look for a manifest in a launch.
            manifest = dataclasses.replace(manifest, runtime=str(runtime.freeze(store)))
            manifest = with_partition(_with_parallelism(job.under(manifest)))
            if is_refreshed:
                refreshing.carry_over_work(old, job.under(manifest))
        yield manifest
    finally:
        used = {launch.manifest.code_folder for launch in job.launches()}
        if is_refreshed and manifest.code_folder not in used:
            remove(job.path / manifest.code_folder)


def _check_runtime(job: JobFolder) -> None:
    """Refuse a job from before views existed, if it would lose sight of files that it wrote."""
    own = job.manifest
    if own.code.snapshot and not own.code.own_copy and not own.revision:
        is_old = not Path(own.runtime, "ddpw_hpc", "view").is_dir()
        if is_old and (written := snapshots.additions(Path(own.code.snapshot))):
            raise DdpwError(
                f"Job {job.id} is from an older release, which kept the files that jobs wrote "
                f"beside their code in the snapshot, such as {written[0]}. With a change, it would "
                f"look for them in {own.code.root}. Move them there, or retry without a change."
            )


def _with_parallelism(job: JobFolder) -> Manifest:
    """Return the manifest, with fewer trials at once if the machine has no room for as many."""
    if not (plan := job.manifest.sweep) or not plan.parallelism:
        return job.manifest
    most = min(plan.parallelism, target_of(job).parallelism(job.platform, plan.parallelism))
    return dataclasses.replace(job.manifest, sweep=dataclasses.replace(plan, parallelism=most))


def with_partition(manifest: Manifest) -> Manifest:
    """Return the manifest with a partition in the place of `auto`."""
    platform = Platform(**manifest.platform)
    if platform.partition != "auto" or not kind_of(platform.target, manifest.site).batch:
        return manifest
    chosen = platform.replace(
        partition=batch_target(platform.target, manifest.site).choose_partition(manifest)
    )
    return dataclasses.replace(manifest, platform=to_json(chosen))
