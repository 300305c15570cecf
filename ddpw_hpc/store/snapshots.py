"""Frozen copies of file trees, stored by content.

Each distinct file is stored once under `objects/`, and a snapshot is a folder of hard links to
those, named after the hash of its listing. An edit therefore costs one file's space.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from . import records
from .home import Home
from .tree import Tree

LISTING = ".ddpw-listing.json"
_DAY = 86400


def snapshot(home: Home, tree: Tree) -> Path:
    files = {name: tree.root / name for name in tree.files if name != LISTING}
    return freeze(home, "snapshots", files, tree.links)


def freeze(home: Home, area: str, files: Mapping[str, Path], links: Mapping[str, str]) -> Path:
    """Store these files and links as a frozen folder in the home's `area`, and return its path."""
    listing = {name: d for name, source in files.items() if (d := _digest_of(source))}
    folder = home.area(area) / _name_of(_text(listing, links))
    if _is_intact(folder, listing):
        with records.writing(folder):
            os.utime(folder)
        return folder
    objects = home.area("objects")
    stored = {n: d if has(objects, d) else _store(files[n], objects) for n, d in listing.items()}
    return publish(home, area, {name: d for name, d in stored.items() if d}, links)


def _text(listing: Mapping[str, str], links: Mapping[str, str]) -> bytes:
    return json.dumps({"files": listing, "links": links}, sort_keys=True).encode()


def _name_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def name_of(listing: Mapping[str, str], links: Mapping[str, str]) -> str:
    """Return the name that a snapshot of these objects and links has in any store."""
    return _name_of(_text(listing, links))


def publish(home: Home, area: str, listing: Mapping[str, str], links: Mapping[str, str]) -> Path:
    """Return the folder that holds these objects and symbolic links, building it if necessary."""
    text = _text(listing, links)
    folder = home.area(area) / _name_of(text)
    with records.writing(folder):
        if not _is_intact(folder, listing):
            _assemble(folder, home.area("objects"), listing, links, text)
        os.utime(folder)  # A purge spares what was used lately.
    return folder


def listing_of(folder: Path) -> tuple[dict[str, str], dict[str, str]] | None:
    """Return a snapshot's objects and its links, each by name, or None if it is gone."""
    try:
        listing = json.loads((folder / LISTING).read_bytes())
        return listing["files"], listing["links"]
    except (OSError, ValueError, KeyError):
        return None


def _read(source: Path) -> tuple[bytes, bool] | None:
    """Return a file's content and whether it is executable, or None if the file is gone."""
    try:
        with open(source, "rb", buffering=0) as file:
            return file.readall(), bool(os.fstat(file.fileno()).st_mode & 0o100)
    except FileNotFoundError:
        return None


def _digest(content: bytes, executable: bool) -> str:
    return hashlib.sha256(content).hexdigest()[:32] + ("x" if executable else "")


def _digest_of(source: Path) -> str | None:
    found = _read(source)
    return _digest(*found) if found else None


def _store(source: Path, objects: Path) -> str | None:
    """Store a file as an object and return the object's name, or None if the file is gone.

    The name comes from the same read as the content, so that an edit cannot get the wrong hash.
    """
    found = _read(source)
    return _write(objects, *found) if found else None


def _write(objects: Path, content: bytes, executable: bool) -> str:
    with records.replacing(objects / (digest := _digest(content, executable))) as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), 0o555 if executable else 0o444)
        os.utime(file.fileno(), _stamp())
    return digest


def keep(objects: Path, content: bytes, *, executable: bool) -> str:
    """Store an object unless it is there, and return its name."""
    digest = _digest(content, executable)
    return digest if has(objects, digest) else _write(objects, content, executable)


def has(objects: Path, digest: str) -> bool:
    """Whether an object is stored and unchanged."""
    return _renew(f"{objects}/{digest}")


def _renew(path: str) -> bool:
    """Return whether a stored file is there and unchanged.

    If it is, its date is renewed, because scratch file systems purge files that look old.
    """
    stamp = _stamp()
    try:
        changed = os.stat(path).st_mtime
        if changed % _DAY == 0 and changed != stamp[1]:
            os.utime(path, stamp)
    except OSError:
        return False
    return changed % _DAY == 0


def _stamp() -> tuple[float, float]:
    now = time.time()
    return now, now // _DAY * _DAY


def _is_untouched(path: Path | str) -> bool:
    """Whether a stored file is unchanged. It is dated to midnight exactly, so a write shows."""
    try:
        return os.stat(path).st_mtime % _DAY == 0
    except OSError:
        return False


def _is_intact(folder: Path, listing: Mapping[str, str]) -> bool:
    return (folder / LISTING).exists() and all(_renew(f"{folder}/{name}") for name in listing)


def _assemble(
    folder: Path, objects: Path, listing: Mapping[str, str], links: Mapping[str, str], text: bytes
) -> None:
    draft = records.temporary_name(folder)
    try:
        for parent in {os.path.dirname(name) for name in (*listing, *links, LISTING)}:
            (draft / parent).mkdir(parents=True, exist_ok=True)
        for name, digest in listing.items():
            link_or_copy(f"{objects}/{digest}", f"{draft}/{name}")
        for name, target in links.items():
            (draft / name).symlink_to(target)
        (draft / LISTING).write_bytes(text)
        try:
            draft.rename(folder)
        except OSError:  # Another caller was first, or a job has changed files that are there.
            for name in (*listing, LISTING):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(draft / name, folder / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # Some file systems have no hard links, or none across folders.
        shutil.copy2(source, destination)


def working_copy(snapshot: Path, destination: Path) -> None:
    """Make a copy of a snapshot that a job may change. If workers race, the first copy stands."""

    def copy(source: str, target: str) -> None:
        shutil.copy2(source, target)
        os.chmod(target, os.stat(target).st_mode | 0o200)

    draft, caches = records.temporary_name(destination), shutil.ignore_patterns("__pycache__")
    try:
        with records.writing(destination):
            shutil.copytree(snapshot, draft, symlinks=True, ignore=caches, copy_function=copy)
            with suppress(OSError):
                draft.rename(destination)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def additions(folder: Path) -> list[Path]:
    """Return the files that a job created or changed in a snapshot, or in a working copy of one."""
    listed, _ = listing_of(folder) or ({}, {})
    found = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (Path(parent, name) for name in names if name != LISTING):
            original = str(path.relative_to(folder)) in listed and _is_untouched(path)
            if not original and not path.is_symlink():
                found.append(path)
    return found
