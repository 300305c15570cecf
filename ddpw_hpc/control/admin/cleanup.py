"""Removing old jobs, and the snapshots that no job uses."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...spec.errors import DdpwError, StoreError
from ...spec.messages import warn
from ...store import records, snapshots
from ...store.folder import JobFolder
from ...store.home import Home, remove
from ...targets import target_of
from ..monitor.status import status

# No submission takes this long, so a folder that is still without a launch was abandoned.
_ABANDONED = 86400


@dataclass(frozen=True)
class Item:
    """A job folder, snapshot or runtime to remove, with its size in bytes."""

    kind: str
    path: Path
    label: str
    size: int


@dataclass
class Plan:
    """What a cleanup would remove from a set of job stores."""

    stores: list[Home]
    items: list[Item] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Messages about what is kept although the user might expect it to go, and why."""
    launches: dict[str, int] = field(default_factory=dict)
    """How many launches each job had when the plan was made."""


def _stores(home: Home, others: Iterable[Home]) -> list[Home]:
    """Return the home, the `others`, and each `job_root` that the home has links into."""
    roots = (Home(job.path.parent.parent) for job in home.folders())
    return list(dict.fromkeys([home, *others, *roots]))


def _folders(stores: list[Home]) -> list[JobFolder]:
    """Return the stores' jobs, skipping links whose folder is gone, as after a scratch purge."""
    return list(
        dict.fromkeys(job for store in stores for job in store.folders() if job.path.exists())
    )


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _is_old(job: JobFolder, age: float) -> bool:
    end = status(job, fresh=True).end
    if end is None or time.time() - end.time < age:
        return False
    # Only a job that ended within the last hour can still have processes, so ask only then.
    try:
        return time.time() - end.time > 3600 or not target_of(job).holds(job.current())
    except DdpwError:  # Its host does not answer.
        return False


def plan(home: Home, age: float, others: Iterable[Home] = ()) -> Plan:
    """Plan to remove jobs that ended over `age` seconds ago, and unused snapshots and runtimes."""
    old: list[JobFolder] = []
    kept: list[JobFolder] = []
    result, uncertain = Plan(_stores(home, others)), False
    for job in _folders(result.stores):
        result.launches[job.id] = len(job.launches())
        try:
            if result.launches[job.id]:
                (old if job.manifest and _is_old(job, age) else kept).append(job)
            elif time.time() - job.path.stat().st_mtime > max(age, _ABANDONED):
                result.items.append(Item("job", job.path, "(never submitted)", _size(job.path)))
            else:
                uncertain = True
        except (StoreError, OSError) as error:
            result.notes.append(f"keeping job {job.id}, and all snapshots. {error}")
            uncertain = True
    awaited = {
        parent
        for job in kept
        if not job.current().end()
        for parent in job.manifest.platform.get("after", ())
    }
    for job in old:
        if job.id in awaited:
            kept.append(job)
        else:
            result.items.append(Item("job", job.path, job.manifest.name, _size(job.path)))
    for store in result.stores if not uncertain else ():
        _plan_snapshots(store, kept, result)
    return result


def _plan_snapshots(home: Home, kept: list[JobFolder], result: Plan) -> None:
    used = {
        Path(path or "").name
        for job in kept
        for path in (job.manifest.code.snapshot, job.manifest.runtime)
    }
    for area in ("snapshots", "runtimes"):
        for name in sorted(set(records.names_in(home.path / area)) - used):
            path = home.path / area / name
            if not name.startswith(".") and (written := snapshots.additions(path)):
                result.notes.append(f"keeping {path}: a job wrote {written[0].name} into it.")
            else:
                result.items.append(Item(area[:-1], path, "", _size(path)))


def carry_out(planned: Plan) -> list[Item]:
    """Remove the planned items, and return those that were removed.

    Anything that a submission or a retry since the plan may need is kept.
    """

    def changed(job: JobFolder) -> bool:
        return planned.launches.get(job.id) != len(job.launches())

    removed = []
    jobs = (JobFolder(item.path) for item in planned.items if item.kind == "job")
    stranded = _clean_elsewhere([job for job in jobs if job.launches() and not changed(job)])
    for item in (item for item in planned.items if item.path not in stranded):
        watched = [JobFolder(item.path)] if item.kind == "job" else _folders(planned.stores)
        if not any(map(changed, watched)):
            remove(item.path)
            removed.append(item)
    if not any(changed(job) or not job.launches() for job in _folders(planned.stores)):
        for path in (path for store in planned.stores for path in store.path.glob("objects/*")):
            with suppress(OSError):
                if path.stat().st_nlink == 1:
                    path.unlink()
    return removed


def _clean_elsewhere(jobs: list[JobFolder]) -> set[Path]:
    """Remove the jobs' folders behind SSH, and return the mirrors of those where that failed.

    These mirrors must be kept, because they are the only record of how to reach the folders.
    """
    from ...targets.remote import places

    stranded: set[Path] = set()
    parts = [(job, place) for job in jobs if not job.kind.rented for place in job.places()]
    for session in {places.session_of(place) for _, place in parts}:
        own = [(job, place) for job, place in parts if places.session_of(place) is session]
        try:
            session.ask("forget", jobs=[places.reference(*part) for part in own])
        except DdpwError as error:
            warn(f"keeping the jobs on {own[0][1].target}, to remove them there later. {error}")
            stranded |= {job.path for job, _ in own}
    return stranded
