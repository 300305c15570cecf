"""Moving a stray from the view to the project, so that nothing is lost if several processes try."""

from __future__ import annotations

import errno
import os
import posix
import shutil
import time
from contextlib import suppress

from . import notes
from .paths import LATE, Spot, View, content_of, status_of

CLAIMED = ".ddpw-moving"
"""What a stray's name ends with while it moves. Of several processes, only one can rename it so."""
_LONGEST_MOVE = 600


def show(view: View, path: str) -> None:
    """Link to a new stray from the project, or take that link away if the stray is gone."""
    own = view.base + path
    with suppress(OSError):
        if view.is_stray(path) and not path.endswith(("/__pycache__", CLAIMED)):
            posix.symlink(own, path)
        elif not (status_of(own) or status_of(own + CLAIMED)) and posix.readlink(path) == own:
            posix.unlink(path)


def bring_home(view: View, path: str) -> None:
    """Move a stray to the project, and link to it there. After an OSError it stays in the view."""
    own = view.base + path
    if not _claim(own):
        return
    try:
        if not os.path.islink(own + CLAIMED) or is_new_link(view, path, own + CLAIMED):
            _move(view, path, own + CLAIMED, path)
            view.note(notes.WROTE, path)
            view.link(path)
    finally:
        with suppress(FileNotFoundError):
            os.rename(own + CLAIMED, own)


def _draft_beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.{os.urandom(6).hex()}.tmp"


def _claim(own: str) -> bool:
    """Take a stray for moving. If another process has it, wait until that is done or is dead."""
    while claim := status_of(own + CLAIMED):
        if time.time() - claim.st_ctime > _LONGEST_MOVE:
            return True
        time.sleep(0.05)
    try:
        os.rename(own, own + CLAIMED)
    except FileNotFoundError:
        return os.path.lexists(own + CLAIMED) and _claim(own)
    return True


def is_new_link(view: View, path: str, link: str) -> bool:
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
        draft, target = _draft_beside(path), os.readlink(source)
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
    import filecmp  # Every Python of a job loads this module, and few come here.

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
        draft = _draft_beside(target)
        try:
            shutil.copy2(source, draft)
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        os.unlink(source)
