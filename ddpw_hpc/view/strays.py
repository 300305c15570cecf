"""Getting files to the project that a shell or a native library has written into the view.

While the job runs, such a stray is only shown in the project, by a link, because its writer may
have it open. When the attempt is over, it moves there.
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..spec.messages import warn
from ..store import records
from ..store.folder import JobFolder
from . import building, notes
from .paths import LATE, Spot, View, content_of, status_of

_CLAIMED = ".ddpw-moving"
"""What a stray's name ends with while it moves. Of several processes, only one can rename it so."""
_LONGEST_MOVE = 600


def show(view: View, path: str) -> None:
    """Link to a new stray from the project, or take that link away if the stray is gone."""
    own = view.base + path
    with suppress(OSError):
        if view.is_stray(path) and not path.endswith(("/__pycache__", _CLAIMED)):
            os.symlink(own, path)
        elif not any(map(os.path.lexists, (own, own + _CLAIMED))) and os.readlink(path) == own:
            os.unlink(path)


def settle(job: JobFolder) -> list[Path]:
    """Move a job's strays to the project, and return those that could not be moved."""
    view, stuck = building.of(job), []
    if not view or not os.path.isdir(view.snapshot):  # Without it, every file would seem new.
        return []
    for path in [path.removesuffix(_CLAIMED) for path in _strays(view)]:
        own = view.base + path
        if not _claim(own):
            continue
        try:
            if not os.path.islink(own + _CLAIMED) or _is_new_link(view, path, own + _CLAIMED):
                _move(view, path, own + _CLAIMED, path)
                view.note(notes.WROTE, path)
                view.link(path)
        except OSError as error:
            warn(f"{path} cannot be written ({error.strerror}), so it stays in {own}.")
            stuck.append(Path(own))
        with suppress(FileNotFoundError):
            os.rename(own + _CLAIMED, own)
    return stuck


def _claim(own: str) -> bool:
    """Take a stray for moving. If another process has it, wait until that is done or is dead."""
    while claim := status_of(own + _CLAIMED):
        if time.time() - claim.st_ctime > _LONGEST_MOVE:
            return True
        time.sleep(0.05)
    try:
        os.rename(own, own + _CLAIMED)
    except FileNotFoundError:
        return os.path.lexists(own + _CLAIMED) and _claim(own)
    return True


def _strays(view: View) -> Iterator[str]:
    for folder in building.held_folders(view):
        records.refresh(Path(view.base + folder))  # Another node may have written there.
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(view.base + folder)):
                path = f"{folder}/{entry.name}"
                if entry.is_symlink():
                    if view.in_project(path) and _is_new_link(view, path, entry.path):
                        yield path
                elif entry.name != "__pycache__" and not view.is_frozen(path):
                    yield path


def _is_new_link(view: View, path: str, link: str) -> bool:
    before = view.snapshot + path[len(view.root) :]
    with suppress(FileNotFoundError):
        if (target := os.readlink(link)) not in (path, LATE + path) and not path.endswith("/.git"):
            return not os.path.islink(before) or os.readlink(before) != target
    return False


def _move(view: View, entry: str, source: str, path: str) -> None:
    """Move `source` to `path`, which is the stray `entry` or lies below it."""
    if os.path.islink(path) and os.readlink(path) == view.base + path:
        os.unlink(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.islink(source):
        draft, target = records.temporary_name(Path(path)), os.readlink(source)
        os.symlink(view.original(target) or target, draft)
        view.note_overwriting(Spot(entry, path, is_held=False))
        os.replace(draft, path)
        os.unlink(source)
    elif os.path.isdir(source):
        for name in os.listdir(source):
            _move(view, entry, f"{source}/{name}", f"{path}/{name}")
        os.makedirs(path, exist_ok=True)
        os.rmdir(source)
    elif os.path.isfile(path) and (_is_same(source, path) or _append(view, source, path)):
        os.unlink(source)
    else:
        view.note_overwriting(Spot(entry, path, is_held=False))
        _replace(source, path if view.original(real := os.path.realpath(path)) else real)


def _is_same(source: str, path: str) -> bool:
    return filecmp.cmp(source, path, shallow=False)


def _append(view: View, source: str, path: str) -> bool:
    """If the job has only added to a frozen file, add the same to the original, and say so."""
    before = content_of(view.snapshot + path[len(view.root) :]) if view.in_project(path) else None
    now = content_of(source) if before else None
    if not (before and now and now.startswith(before)):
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
