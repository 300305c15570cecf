"""Removing old jobs, and the snapshots that no job uses."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...spec.errors import DdpwError, StoreError
from ...spec.messages import warn
from ...store import records, snapshots
from ...store.folder import JobFolder
from ...store.home import Home, erase, set_aside
from ...store.outages import OutageError, patiently
from ...store.records import refresh
from ...store.schema import Manifest
from ...targets import target_of
from ...view import building, strays
from ..monitor.status import status
from ..submit.clean_marker import cleaning

# No submission takes this long, so a folder that is still without a launch was abandoned.
_ABANDONED = 86400
_HIDDEN = re.compile(r"\.[0-9a-f]{12}\.tmp")
_REMAINS = "remains"
_BETWEEN_CHECKS = 0.5


@dataclass(frozen=True)
class Item:
    """A job folder, its remains, a snapshot or a runtime to remove, with its size in bytes."""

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
        dict.fromkeys(job for store in stores for job in store.folders() if _exists(job.path))
    )


def _exists(path: Path) -> bool:
    return patiently(path.exists, path)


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
            if _exists(job.path):  # Otherwise another clean has removed it.
                result.notes.append(f"keeping job {job.id}, and all snapshots. {error}")
                uncertain = True
    awaited = _awaited(kept, old)
    for job in old:
        if job.id in awaited:
            kept.append(job)
        else:
            size = _size(job.path) + _size(building.base_of(job))
            result.items.append(Item("job", job.path, job.manifest.name, size))
    for folder in (store.path / area for store in result.stores for area in ("jobs", "views")):
        for path in (folder / name for name in records.names_in(folder) if _HIDDEN.fullmatch(name)):
            result.items.append(Item(_REMAINS, path, "(of a clean that was cut off)", _size(path)))
    for store in result.stores if not uncertain else ():
        _plan_snapshots(store, kept, result)
    return result


def _awaited(staying: list[JobFolder], others: list[JobFolder]) -> set[str]:
    """Return the ids of the jobs whose end a job that stays may yet have to read.

    A job needs those in its `after` until it has begun, and a retry may come at any time.
    """
    by_id, awaited = {job.id: job for job in others}, set[str]()
    for job in (queue := list(staying)):
        try:
            parents = set(job.manifest.platform.get("after") or ()) - awaited
            if parents and not (job.has_begun() and job.current().end()):
                awaited |= parents
                queue += [by_id[parent] for parent in parents if parent in by_id]
        except OutageError:
            raise
        except StoreError:  # It has no manifest yet, or has been removed.
            pass
    return awaited


def _manifests(job: JobFolder) -> list[Manifest]:
    """Return the manifests of all of a job's launches, each of which may have its own snapshot."""
    changed = job.launches() if job.manifest.revision else []
    return [job.manifest, *(launch.manifest for launch in changed)]


def _plan_snapshots(home: Home, kept: list[JobFolder], result: Plan) -> None:
    used = {
        Path(path or "").name
        for job in kept
        for manifest in _manifests(job)
        for path in (manifest.code.snapshot, manifest.runtime)
    }
    for name in set(records.names_in(home.path / "views")) - result.launches.keys():
        if not name.startswith(".") and not home.job(name.partition(".")[0]).path.exists():
            path = home.path / "views" / name
            result.items.append(Item(_REMAINS, path, "(of a job that was deleted)", _size(path)))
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

    trash: dict[Item, Path] = {}
    going = {JobFolder(item.path): item for item in planned.items if item.kind == "job"}
    # A job that was killed may have left results in its view, to which the project only links.
    going = {job: item for job, item in going.items() if not _keeps_results(job)}
    views: list[Path] = []
    with cleaning(planned.stores):  # Only renames happen here, so submitters do not wait long.
        for job in going:
            refresh(job.path)
        present = _folders(planned.stores)
        busy = [job for job in present if changed(job)]
        awaited = _awaited(busy, list(going))
        free = [
            job for job in present if job in going and job not in busy and job.id not in awaited
        ]
        stranded = _clean_elsewhere([job for job in free if job.launches()], planned.launches)
        for job in (job for job in free if job not in stranded):
            views += [set_aside(view)] if (view := building.base_of(job)).exists() else []
            trash[going[job]] = set_aside(job.path)
        rest = {_REMAINS} if busy or stranded else {_REMAINS, "snapshot", "runtime"}
        for item in (item for item in planned.items if item.kind in rest and _exists(item.path)):
            trash[item] = set_aside(item.path)
    for path in (*trash.values(), *views):
        erase(path)
    for store in planned.stores:
        _remove_unused_objects(store)
    return [item for item in planned.items if item in trash]


def _keeps_results(job: JobFolder) -> bool:
    """Move what a job has left in its view to the project. Return whether anything has to stay."""
    return "job.json" in job.names() and bool(strays.settle(job))


def _remove_unused_objects(store: Home) -> None:
    """Remove the stored files that no snapshot links to, and stop if a submission begins."""
    if not (names := records.names_in(store.path / "objects")):
        return
    with cleaning([store]):
        known, due = set(records.names_in(store.path / "jobs")), time.monotonic() + _BETWEEN_CHECKS
        if any(not job.launches() and _exists(job.path) for job in store.folders()):
            return
        for path in (store.path / "objects" / name for name in names):
            if time.monotonic() > due:
                if not known.issuperset(records.names_in(store.path / "jobs", fresh=True)):
                    return
                due = time.monotonic() + _BETWEEN_CHECKS
            with suppress(OSError):
                if path.stat().st_nlink == 1:
                    path.unlink()


def _clean_elsewhere(jobs: list[JobFolder], launches: dict[str, int]) -> set[JobFolder]:
    """Remove the jobs' folders behind SSH, and return the mirrors of those where that failed.

    These mirrors must be kept, because they are the only record of how to reach the folders.
    """
    from ...targets.remote import places

    stranded: set[JobFolder] = set()
    parts = [(job, place) for job in jobs if not job.kind.rented for place in job.places()]
    for session in {places.session_of(place) for _, place in parts}:
        own = [(job, place) for job, place in parts if places.session_of(place) is session]
        try:
            references = [places.reference(*part) for part in own]
            gone = session.ask("forget", jobs=references, launches=[launches[j.id] for j, _ in own])
        except DdpwError as error:
            warn(f"keeping the jobs on {own[0][1].target}, to remove them there later. {error}")
            stranded |= {job for job, _ in own}
            continue
        for job, place in (part for part, is_gone in zip(own, gone, strict=True) if not is_gone):
            warn(f"keeping job {job.id}, which has been retried on {place.target} itself.")
            stranded.add(job)
    return stranded
