"""Getting files to the project that a shell or a native library has written into the view.

While the job runs, such a stray is only shown in the project, by a link, because its writer may
have it open. When the attempt is over, it moves there.
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..spec.messages import warn
from ..store import records
from ..store.folder import JobFolder
from . import building, notes
from .paths import LATE, Spot, View, content_of


def show(view: View, path: str) -> None:
    """Link to a new stray from the project, or take that link away if the stray is gone."""
    own = view.base + path
    with suppress(OSError):
        if view.is_stray(path) and not path.endswith("/__pycache__"):
            os.symlink(own, path)
        elif not os.path.lexists(own) and os.readlink(path) == own:
            os.unlink(path)


def settle(job: JobFolder) -> list[Path]:
    """Move a job's strays to the project, and return those that could not be moved."""
    view, stuck = building.of(job), []
    if not view or not os.path.isdir(view.snapshot):  # Without it, every file would seem new.
        return []
    for path in list(_strays(view)):
        try:
            _move(view, path, path)
            view.note(notes.WROTE, path)
            view.link(path)
        except OSError as error:
            if os.path.lexists(own := view.base + path) and not os.path.islink(own):
                warn(f"{path} cannot be written ({error.strerror}), so it stays in {own}.")
                stuck.append(Path(own))
    return stuck


def _strays(view: View) -> Iterator[str]:
    for folder in building.held_folders(view):
        records.refresh(Path(view.base + folder))  # Another node may have written there.
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(view.base + folder)):
                path = f"{folder}/{entry.name}"
                if entry.is_symlink():
                    if view.in_project(path) and _is_new_link(view, path):
                        yield path
                elif entry.name != "__pycache__" and not view.is_frozen(path):
                    yield path


def _is_new_link(view: View, path: str) -> bool:
    own = view.base + path
    if os.readlink(own) in (path, LATE + path) or path.endswith("/.git"):
        return False
    before = view.snapshot + path[len(view.root) :]
    return not os.path.islink(before) or os.readlink(before) != os.readlink(own)


def _move(view: View, entry: str, path: str) -> None:
    own = view.base + path
    if os.path.islink(path) and os.readlink(path) == own:
        os.unlink(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.islink(own):
        draft, target = records.temporary_name(Path(path)), os.readlink(own)
        os.symlink(view.original(target) or target, draft)
        view.note_overwriting(Spot(entry, path, is_held=False))
        os.replace(draft, path)
        os.unlink(own)
    elif os.path.isdir(own):
        for name in os.listdir(own):
            _move(view, entry, f"{path}/{name}")
        os.makedirs(path, exist_ok=True)
        os.rmdir(own)
    elif (os.path.isfile(path) and filecmp.cmp(own, path, shallow=False)) or _append(view, path):
        os.unlink(own)
    else:
        view.note_overwriting(Spot(entry, path, is_held=False))
        _replace(own, os.path.realpath(path))


def _append(view: View, path: str) -> bool:
    """If the job has only added to a frozen file, add the same to the original, and say so."""
    before = content_of(view.snapshot + path[len(view.root) :]) if view.in_project(path) else None
    now = content_of(view.base + path) if before else None
    if not (before and now and now.startswith(before) and os.path.exists(path)):
        return False
    with open(path, "ab") as file:
        file.write(now[len(before) :])
    return True


def _replace(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        draft = records.temporary_name(Path(target))
        try:
            shutil.copy2(source, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        os.unlink(source)


def discard_view(job: JobFolder) -> None:
    """Remove the view of a job that has ended, so that its next launch builds a new one."""
    if not settle(job):
        (job.path / building.RECORD).unlink(missing_ok=True)
        shutil.rmtree(building.base_of(job), ignore_errors=True)
