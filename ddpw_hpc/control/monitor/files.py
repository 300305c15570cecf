"""Listing and opening a job's files, and never one outside its folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from ...store.folder import JobFolder


def _steps(job: JobFolder, path: Path) -> tuple[str, ...]:
    """Return the parts of the real path of `path`, relative to the job's folder.

    A link such as `last.pt` is followed. A path that leads outside raises FileNotFoundError.
    """
    try:
        return Path(os.path.realpath(path)).relative_to(os.path.realpath(job.path)).parts
    except ValueError:
        raise FileNotFoundError(path) from None


def open_inside(job: JobFolder, path: Path) -> BinaryIO:
    """Open a regular file in the job's folder for reading, and raise OSError for anything else."""
    *folders, name = _steps(job, path) or ["."]
    with ExitStack() as stack:
        parent = os.open(job.path, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, parent)
        # Open one folder at a time, since the job may put a link in the way at any moment.
        for folder in folders:
            parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            stack.callback(os.close, parent)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return open(descriptor, "rb")


def under(job: JobFolder, folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative name and status of each file under `folder` that `open_inside` opens."""
    try:
        _steps(job, folder)
    except FileNotFoundError:
        return
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for path in (Path(parent, name) for name in sorted(names)):
            with suppress(OSError):
                if _steps(job, path) and stat.S_ISREG((status := path.stat()).st_mode):
                    yield str(path.relative_to(folder)), status
