"""Writing what another machine sends into a folder here, and never outside it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..spec.errors import StoreError
from ..spec.messages import warn
from . import records
from .changes import CHECKPOINTS, GROWING, OUTPUTS, Known, kind_of
from .folder import JobFolder

_PARTIAL = ".partial"
"""The folder of partly received files. Beside each is a note of its name, size and time."""


def inside(root: Path, name: str) -> Path:
    """Return `root / name`. Raise StoreError if the name, or a link in it, leads out of `root`."""
    parts = name.split("/")
    if "\0" not in name and not {"", ".", ".."} & set(parts):
        parent = os.path.realpath(root.joinpath(*parts[:-1]))
        if Path(parent).is_relative_to(os.path.realpath(root)):
            return Path(parent, parts[-1])
    raise StoreError(f"{name!r} would be written outside {root}, so it was refused.")


@contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """Hold a lock against other threads and processes, if the file system supports locks."""
    with records.writing(folder):
        descriptor = os.open(folder / f".{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def known(job: JobFolder) -> Known:
    """Return the files that the mirror has so far, including those that are incomplete."""
    found: Known = {}
    for parent, folders, names in os.walk(job.path):
        folders[:] = [name for name in folders if name != _PARTIAL]
        prefix = os.path.relpath(parent, job.path)
        for name in names if prefix != "." else ():
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                found[f"{prefix}/{name}"] = [status.st_size, status.st_mtime_ns]
    for note in (job.path / _PARTIAL).glob("*.json"):
        with suppress(OSError, ValueError):
            name, size, time = json.loads(note.read_bytes())
            found[name] = [size, time, note.with_suffix("").stat().st_size]
    return found


def write(job: JobFolder, head: dict[str, Any], data: bytes) -> None:
    """Write one piece from `changes.Changes` into the mirror."""
    name, top = head["name"], head["name"].partition("/")[0]
    if "/" not in name or not (top in ("trials", "output", CHECKPOINTS) or top in job.names()):
        raise StoreError(f"{name!r} is no part of a job's folder, so it was refused.")
    path = inside(job.path, name)
    with records.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in head:
            _link(path, name, head["link"])
        elif kind_of(name) in GROWING:
            _put(path, head, data)
        else:
            _replace(job, path, head, data)


def _link(path: Path, name: str, target: str) -> None:
    """Create a link if it stays among the task's own files, as `last.pt` does. Otherwise warn."""
    parts = name.split("/")
    depth = len(parts) - 2 - (parts.index("output") if kind_of(name) == OUTPUTS else 0)
    steps = os.path.normpath(target).split("/")
    if kind_of(name) not in (OUTPUTS, CHECKPOINTS) or not steps[0] or steps.count("..") > depth:
        warn(f"{name} is a link to {target}, outside the job's files. It stays behind.")
    elif not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.normpath(target))


def _put(path: Path, head: dict[str, Any], data: bytes) -> bool:
    """Write a chunk at its offset, and return whether the file is complete."""
    mode = 0o777 if head.get("x") else 0o666
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode)
    with open(descriptor, "wb") as file:
        file.seek(head["at"])
        file.write(data)
    if whole := bool(head["at"] + len(data) == head["size"]):
        os.utime(path, ns=(head["time"], head["time"]))
    return whole


def _replace(job: JobFolder, path: Path, head: dict[str, Any], data: bytes) -> None:
    draft = job.path / _PARTIAL / hashlib.sha256(os.fsencode(head["name"])).hexdigest()[:32]
    note = draft.with_suffix(".json")
    if head["at"] == 0:
        draft.parent.mkdir(exist_ok=True)
        draft.unlink(missing_ok=True)
        if len(data) < head["size"]:
            note.write_text(json.dumps([head["name"], head["size"], head["time"]]))
    elif not draft.exists():  # Another process has finished it.
        return
    if _put(draft, head, data):
        os.replace(draft, path)
        note.unlink(missing_ok=True)


def files_in(folder: Path) -> Iterator[str]:
    """Yield the relative name of each file and link under a folder. Links are not followed."""
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (str(Path(parent, name).relative_to(folder)) for name in (*names, *links))


def copy_out(file: Path, destination: Path, name: str) -> None:
    """Copy a file or a link to `name` in a folder, so that it appears there whole or not at all."""
    with records.writing(destination):
        path = inside(destination, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = records.temporary_name(path)
        try:
            shutil.copy2(file, draft, follow_symlinks=False)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
