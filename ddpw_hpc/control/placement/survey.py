"""Gathering the candidates and probes for placement, and turning its shares into places."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.errors import DdpwError, UnschedulableError
from ...spec.kinds import kind_of
from ...spec.platform import Platform, to_json
from ...spec.site import REMOTE, Site
from ...spec.states import State
from ...store import mirror
from ...store.folder import Launch
from ...store.home import Home
from ...store.schema import End, Failure, Part, Place
from ...targets import target_of
from ...targets.protocol import Report
from ..config.settings import Config

if TYPE_CHECKING:
    from .choice import Placement, Share

_SLURM_PARALLELISM = 16
_BETWEEN_TRIES = 3.0
_refusals: dict[Path, tuple[float, str]] = {}


def has_choice(platform: Platform) -> bool:
    return platform.target == REMOTE or bool(platform.fallback_targets)


def needs_probe(platform: Platform, site: Site) -> bool:
    """Whether a job with one possible target needs a probe first.

    Slurm and this machine usually need none, because they refuse what does not fit.
    """
    asks = (platform.gpu_memory_gb, platform.frameworks, platform.python, platform.worker_labels)
    vendor = site.gpu_vendor and platform.accelerator
    is_host = kind_of(platform.target, site).locks_devices
    return bool(any(asks) or vendor or is_host or platform.on_unschedulable == "queue")


def survey(
    configured: Config,
    platform: Platform,
    trials: int | None = None,
    parallelism: int | None = None,
    *,
    only_ssh: bool = False,
) -> tuple[Placement, dict[str, Site]]:
    """Probe the targets that a Platform names, except clouds. Return the placement and Sites."""
    from . import target_probes
    from .choice import Candidate, place

    asked = [n for n in (platform.target, *platform.fallback_targets) if not configured.is_cloud(n)]
    names = [configured.pool() if name == REMOTE else [name] for name in asked]
    unknown: dict[str, str] = {}
    applied: dict[str, tuple[Platform, Site]] = {}
    for name in dict.fromkeys(name for group in names for name in group):
        try:
            own, site = configured.apply(platform.replace(target=name))
        except UnschedulableError as error:
            if platform.on_unschedulable != "queue":  # A misspelt fallback must not go unseen.
                raise
            unknown |= error.reasons
        else:
            if site.host or not only_ssh:
                applied[name] = own, site
    if not all(names):
        unknown[REMOTE] = "no target is configured. Add one with `ddpw join HOST`."
    probes = dict(zip(applied, target_probes.probe_all(list(applied.values())), strict=True))
    groups = [[Candidate(n, *applied[n], probes[n]) for n in g if n in applied] for g in names]
    placement = place(platform, groups, trials, parallelism)
    placement = dataclasses.replace(placement, reasons=unknown | placement.reasons)
    return placement, {name: site for name, (_, site) in applied.items()}


def place_of(platform: Platform, site: Site, parallelism: int | None = None) -> Place:
    from .target_probes import address_of

    fields, most = to_json(platform), parallelism or _SLURM_PARALLELISM
    return Place(platform.target, address_of(site), fields, site, platform.interpreter, None, most)


def places_of(shares: list[Share], sites: dict[str, Site]) -> list[Place]:
    return [
        dataclasses.replace(
            place_of(share.platform, sites[share.name], share.parallelism),
            part=Part(index, share.first, share.stop) if len(shares) > 1 else None,
        )
        for index, share in enumerate(shares)
    ]


def place_waiting_job(launch: Launch) -> Report | None:
    """Try again to place a job that no target could take, and start it if one can.

    Return None once the job has a target or has ended, and otherwise a report that says why it
    waits or failed to start.
    """
    job, manifest = launch.job, launch.job.manifest
    when, why = _refusals.get(launch.path, (0.0, ""))
    with mirror.locked(job.path, "placing"):
        if job.places() or launch.end():
            return None
        try:
            if time.monotonic() >= when and manifest.away:
                files, home = map(Path, manifest.away.config_files), Home(job.path.parent.parent)
                configured = Config.read(files, home, Path(manifest.cwd))
                plan = manifest.sweep
                counts = (plan.count, plan.parallelism or None) if plan else (None, None)
                placement, sites = survey(configured, job.platform, *counts, only_ssh=True)
                if placement.shares:
                    job.settle_in(places_of(placement.shares, sites))
                    target_of(job).start(launch)
                    return None
                why = "".join(f"\n  {name}: {text}" for name, text in placement.reasons.items())
                _refusals[launch.path] = time.monotonic() + _BETWEEN_TRIES, why
        except DdpwError as error:
            if job.places():
                return Report.of(End("failed", Failure("start", str(error))))
            why = f" {error}"
    return Report(
        State.PENDING, f"No target can take it yet. A caller that waits for it looks again.{why}"
    )
