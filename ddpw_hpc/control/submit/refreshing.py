"""Giving a job today's code for its next launch, and keeping the files that it has written."""

from __future__ import annotations

import dataclasses
import os
from contextlib import suppress
from pathlib import Path

from ...spec.errors import DdpwError, StoreError
from ...spec.jobspec import JobSpec
from ...spec.messages import say
from ...store import history, records, snapshots
from ...store.folder import JobFolder, Launch
from ...store.home import Home
from ...store.schema import Manifest
from ...view import building, file_kinds, notes, strays
from ..bundle import import_scan, origins
from ..bundle.project_code import Draft
from ..config.files import home_file, project_file
from ..config.settings import Config


def is_needed(job: JobFolder) -> bool:
    """Whether a job has a snapshot to replace. Raise if today's code cannot be given to it."""
    manifest, code = job.manifest, job.manifest.code
    needed = [code.root, code.main_file, *code.module_files.values(), *code.scripts.values()]
    if manifest.is_delivered or (code.own_copy and job.platform.source is True):
        why = "its project is on the machine that submitted it. Retry it from there"
    elif code.python:
        why = (
            "its task holds a closure, a lambda or a notebook's function, which was stored as "
            "bytecode and would stay as it was. Submit a new job"
        )
    elif not code.snapshot:
        say(f"job {job.id} has no snapshot, so it uses today's files in any case.")
        return False
    elif gone := [path for path in needed if path and not os.path.exists(path)]:
        why = f"it needs {gone[0]}, which is gone. Retry it without --refresh"
    else:
        return True
    raise DdpwError(f"Job {job.id} cannot be refreshed: {why}.")


def _draft(manifest: Manifest) -> Draft:
    """Return the job's Draft, with the imports that its entry points have today."""
    code, is_function = manifest.code, manifest.kind in ("wrapper", "remote")
    scripts, search, modules = list(map(Path, code.scripts.values())), code.sys_path, []
    entry = (code.main_module or "__main__", Path(code.main_file)) if code.main_file else None
    if manifest.kind == "command":
        search = [str(scripts[0].parent) if scripts else manifest.cwd]
        entry = ("__main__", scripts[0]) if scripts and code.runs_python else None
    if manifest.kind == "module" or (code.runs_python and not scripts):
        name = manifest.argv[manifest.argv.index("-m") + 1 if code.runs_python else 0]
        modules = [name, f"{name}.__main__"]
    found = import_scan.scan(
        search, script=entry, as_main=not is_function, modules=[*modules, *code.module_files]
    )
    # What the pickled task needs can only be told by the caller that pickled it, so it is kept.
    code = dataclasses.replace(
        code,
        snapshot=None,
        git_folder=None,
        own_modules=sorted({n.partition(".")[0] for n in found.files} - {"__main__"}),
    )
    if manifest.kind != "command":
        has_group = manifest.kind == "wrapper" and "torch" in code.preload
        code = dataclasses.replace(
            code,
            preload=max(code.preload, found.preload(), key=len),
            warm_up=found.warm_up(),
            fresh_because=found.fresh_because or code.fresh_because,
            own_rendezvous=code.own_rendezvous or (found.own_rendezvous and not has_group),
        )
    needed = [*found.files.values(), *scripts, *map(Path, code.module_files.values())]
    anchor = Path(code.root or "")
    return Draft(code, anchor, [file.resolve() for file in needed], "dotenv" in found.libraries)


def frozen_again(job: JobFolder, manifest: Manifest, store: Home) -> Manifest:
    """Freeze the job's project as it is now, and return `manifest` with that code."""
    new = job.under(manifest)
    platform, folder = new.platform, JobFolder(history.code_folder(new))

    def absolute(reference: str) -> str:
        path = Path(manifest.cwd, os.path.expanduser(reference.removeprefix("file://")))
        return f"file://{path}" if reference.startswith("file://") else reference

    # The retry may come from any folder, so no path may depend on the present one.
    platform = platform.replace(
        source=True if platform.source is True else manifest.code.root,
        secrets={name: absolute(reference) for name, reference in platform.secrets.items()},
    )
    spec = JobSpec(platform, manifest.kind, command=tuple(manifest.argv))  # type: ignore[arg-type]
    records.make_folder(folder.path)
    files = filter(None, (home_file(), project_file(Path(manifest.cwd))))
    keys = Config.read(files, Home.default()).key_files
    code = origins.freeze(
        dataclasses.replace(_draft(manifest), keys=keys),
        spec,
        folder,
        store,
        away=bool(manifest.away),
    )
    if not code.snapshot or code.root != manifest.code.root:
        raise DdpwError(
            f"Job {job.id} cannot be refreshed: {manifest.code.root} is no longer the root of a "
            "project that can be frozen. Submit a new job."
        )
    records.mark(new.frozen_mark)
    return dataclasses.replace(manifest, code=code)


def carry_over_work(old: JobFolder, new: JobFolder) -> None:
    """Make the own copy of a refreshed job, with the files that the job has written in its last.

    If both the job and the user have changed a source file, the user's version is taken. The
    job's stays in the old copy.
    """
    snapshot = Path(new.manifest.code.snapshot or "")
    if not new.manifest.code.own_copy or not old.work.is_dir():
        return
    before, links = snapshots.listing_of(old.work) or ({}, {})
    now, _ = snapshots.listing_of(snapshot) or ({}, {})
    written = snapshots.additions(old.work)
    for parent, folders, names in os.walk(old.work):
        folders[:] = [name for name in folders if name != "__pycache__"]
        written += filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *names)))
    snapshots.working_copy(snapshot, new.work)
    with records.writing(new.work):
        for source in written:
            name = str(source.relative_to(old.work))
            is_edited = name in before and now.get(name) != before[name]
            if name not in links and not (is_edited and file_kinds.is_source(name)):
                _carry(source, new.work, name)


def _carry(source: Path, work: Path, name: str) -> None:
    target = work / name
    for folder in (work / above for above in reversed(Path(name).parents[:-1])):
        if folder.is_symlink() or folder.is_file():  # Nothing may be written into the project.
            folder.unlink()
        folder.mkdir(exist_ok=True)
    if target.is_symlink() or not target.is_dir():
        target.unlink(missing_ok=True)
        if source.is_symlink():
            target.symlink_to(os.readlink(source))
        else:
            snapshots.link_or_copy(source, target)


def discard_old_view(launch: Launch) -> None:
    """Remove a view that was built from other code than this launch's.

    Only the caller that has added the launch may do so, because a view may be in use otherwise.
    """
    job = launch.job
    if not job.manifest.code_folder or not building.has_view(job):
        return
    begun = (one for one in reversed(job.launches()) if next(one.each_latest_attempt(), None))
    if not (last := next(begun, None)) or last.manifest.code_folder == job.manifest.code_folder:
        return
    strays.discard_view(job.under(last.manifest))
    if building.base_of(job).exists():
        raise StoreError(
            f"Job {job.id} cannot be refreshed while {building.base_of(job)} holds files that "
            "cannot be moved to the project. Move or delete them, and try again."
        )
    for name in records.names_in(folder := job.path / notes.FOLDER):
        if name.startswith((notes.READ_LIVE, notes.READ_FROZEN)):  # They are about the old code.
            with suppress(OSError):
                (folder / name).unlink()
