"""Getting files to the project that a shell or a native library has written into the view.

While the job runs, such a stray is only shown in the project, by a link, because its writer may
have it open. It moves there when Python renames or removes it, or when the attempt is over.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..spec.messages import warn
from ..store import records
from ..store.folder import JobFolder
from . import building, moving
from .paths import View


def settle(job: JobFolder) -> list[Path]:
    """Move a job's strays to the project, and return those that could not be moved."""
    view, stuck = building.of(job), []
    if not view or not os.path.isdir(view.snapshot):  # Without it, every file would seem new.
        return []
    for path in [path.removesuffix(moving.CLAIMED) for path in _strays(view)]:
        try:
            moving.bring_home(view, path)
        except OSError as error:
            stuck.append(own := Path(view.base + path))
            warn(f"{path} cannot be written ({error.strerror}), so it stays in {own}.")
    return stuck


def _strays(view: View) -> Iterator[str]:
    for folder in building.held_folders(view):
        records.refresh(Path(view.base + folder))  # Another node may have written there.
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(view.base + folder)):
                path = f"{folder}/{entry.name}"
                if entry.is_symlink():
                    if view.in_project(path) and moving.is_new_link(view, path, entry.path):
                        yield path
                elif entry.name != "__pycache__" and not view.is_frozen(path):
                    yield path


def discard_view(job: JobFolder) -> None:
    """Remove the view of a job that has ended, so that its next launch builds a new one."""
    if not settle(job):
        (job.path / building.RECORD).unlink(missing_ok=True)
        shutil.rmtree(building.base_of(job), ignore_errors=True)
