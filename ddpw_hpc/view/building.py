"""Building a job's view from its snapshot, on the node where the job begins."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ..spec.errors import StoreError
from ..store import records, snapshots
from ..store.folder import Attempt, JobFolder
from ..store.tree import MAX_FILES
from . import file_kinds, notes, paths
from .paths import View

RECORD = "view.json"
NESTED = "nested"
"""The folder in a job's repository that holds those of the submodules, by their quoted paths."""
_BEFORE_PURGE = 3600
"""For this many seconds after a job has begun, its view is taken to be whole."""
_MOST_BESIDE = 500
"""A folder above the project that has more entries gets only the links that Python asks for."""
# A copy can be changed like the original. Past these limits, a file is a read-only hard link.
_COPIED_FILES, _COPIED_BYTES = 1000, 20 * 10**6


@dataclass(frozen=True)
class _Record:
    """`view.json`: when the job was submitted, began and got its view, by the server's clock."""

    submitted: float
    began: float
    built: float
    has_edits: bool = False
    """Whether a frozen file had been edited by then."""


def has_view(job: JobFolder) -> bool:
    code = job.manifest.code
    return bool(code.snapshot and not code.own_copy and not job.manifest.away)


def base_of(job: JobFolder) -> Path:
    return Path(paths.base_for(str(job.path.resolve())))


def _view(job: JobFolder, record: _Record) -> View:
    code = job.manifest.code
    assert code.root and code.snapshot
    times = (record.submitted, record.began, record.built)
    view = View(str(job.path.resolve()), code.root, code.snapshot, times)
    view.is_first = not job.manifest.parents
    # A shell script may prepare files for the Python that it starts, and we cannot see it do so.
    view.is_followed = record.has_edits or job.manifest.kind != "command" or code.runs_python
    return view


def of(job: JobFolder) -> View | None:
    """Return a job's view, or None if it has none or that has not been built."""
    record = job.read(RECORD, _Record) if has_view(job) else None
    return _view(job, record) if record else None


@functools.cache
def listing_of(job: JobFolder) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files and the links of a job's snapshot."""
    snapshot = job.manifest.code.snapshot
    if not (listing := snapshots.listing_of(Path(snapshot or ""))):
        raise StoreError(f"Job {job.id} needs its snapshot {snapshot}, which is gone.")
    return listing


def build(job: JobFolder, attempt: Attempt) -> None:
    """Build the view if this is the job's first start, and link what is new in the project."""
    with records.writing(base_of(job)):
        now = os.stat(attempt.path / "begin.json").st_mtime
        if not (view := of(job)):
            view = _build_first(job, now)
        elif now - view.began > _BEFORE_PURGE:
            _mend(job, view)
        references = (ref[7:] for ref in job.platform.secrets.values() if ref.startswith("file://"))
        secrets = {os.path.realpath(os.path.expanduser(path)) for path in references}
        for folder in held_folders(view):
            most = MAX_FILES if view.in_project(folder) else _MOST_BESIDE
            view.fill(folder, most, prefix="", skip=secrets)


def _build_first(job: JobFolder, began: float) -> View:
    submitted, (files, _) = os.stat(job.frozen_mark).st_mtime, listing_of(job)
    records.make_folder(job.path / notes.FOLDER)
    records.refresh(job.path / notes.FOLDER)  # This dates it, if an earlier view has left it.
    times = (submitted, began, os.stat(job.path / notes.FOLDER).st_mtime)
    view = _view(job, _Record(*times))
    is_wanted = job.manifest.kind == "command" or job.manifest.parents
    edited = [name for name in files if _is_newer(view, name)] if is_wanted else []
    handed_on = {name: f"{view.root}/{name}" for name in _outputs_of_parents(job, edited)}
    _assemble(view, [name for name in files if name not in handed_on], _links(job) | handed_on)
    return _view(job, job.first(RECORD, _Record(*times, bool(edited))))


def _links(job: JobFolder) -> dict[str, str]:
    links = dict(listing_of(job)[1])
    if git := job.manifest.code.git_folder:
        nested = records.names_in(Path(git, NESTED))
        links |= {".git": git} | {unquote(name): f"{git}/{NESTED}/{name}" for name in nested}
    return links


def _mend(job: JobFolder, view: View) -> None:
    """Put back the frozen files that a purge of old files has taken, lest the originals be used."""
    written = notes.named(records.names_in(job.path / notes.FOLDER), notes.WROTE)
    own = tuple(f"{name}/" for name in written)
    files = [name for name in listing_of(job)[0] if not f"{name}/".startswith(own)]
    if not os.path.isdir(view.base):
        _assemble(view, files, _links(job))
    for name in files:
        if not view.find(f"{view.root}/{name}").is_held:
            source, target = f"{view.snapshot}/{name}", f"{view.base}{view.root}/{name}"
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                _copy(source, target, os.stat(source))


def _is_newer(view: View, name: str) -> bool:
    found = paths.status_of(f"{view.root}/{name}")
    return not found or max(found.st_mtime, found.st_ctime) > view.submitted


def _outputs_of_parents(job: JobFolder, edited: list[str]) -> Iterator[str]:
    """Yield the edited files that probably come from the jobs that this one runs after."""
    written, pending, seen = set(), list(job.manifest.parents), set()
    while pending and edited:
        if (folder := pending.pop()) not in seen:
            seen.add(folder)
            with suppress(StoreError):  # It has been cleaned.
                parent = JobFolder(Path(folder))
                pending += parent.manifest.parents
                names = notes.named(records.names_in(parent.path / notes.FOLDER), notes.WROTE)
                written |= {os.path.join(parent.manifest.code.root or "", name) for name in names}
    for name in edited if seen else ():
        path = Path(job.manifest.code.root or "", name)
        if not file_kinds.is_source(name) or written & {*map(str, (path, *path.parents))}:
            yield name


def _assemble(view: View, files: list[str], links: dict[str, str]) -> None:
    """Put the view together under another name. Of several workers', the first one stands."""
    draft = Path(f"{view.base}.{os.urandom(6).hex()}")
    root, room = f"{draft}{view.root}", _COPIED_BYTES
    try:
        draft.parent.mkdir(mode=0o700, exist_ok=True)
        for parent in {"", *(os.path.dirname(name) for name in (*files, *links))}:
            os.makedirs(f"{root}/{parent}", exist_ok=True)
        ordered = sorted(files, key=lambda name: (file_kinds.is_code(name), name.count("/")))
        for number, name in enumerate(ordered):
            source, target = f"{view.snapshot}/{name}", f"{root}/{name}"
            if number < _COPIED_FILES and (found := os.stat(source)).st_size <= room:
                room -= found.st_size
                _copy(source, target, found)
            else:
                snapshots.link_or_copy(source, target)
        for name, to in links.items():
            os.symlink(to, f"{root}/{name}")
        try:
            draft.rename(view.base)
        except OSError:
            if os.path.basename(view.base) not in records.names_in(draft.parent, fresh=True):
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy(source: str, target: str, found: os.stat_result) -> None:
    """Make a writable copy. It keeps its date, by which a write shows."""
    mode = 0o777 if found.st_mode & 0o100 else 0o666
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as new, open(source, "rb") as old:
        new.write(old.read())
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def held_folders(view: View, folder: str = "") -> Iterator[str]:
    """Yield the originals of the folders that the view was built with. The top one is empty."""
    yield folder
    try:
        entries = [
            e.name for e in os.scandir(view.base + folder) if e.is_dir(follow_symlinks=False)
        ]
    except FileNotFoundError:
        return
    for path in (f"{folder}/{name}" for name in entries if name != "__pycache__"):
        if view.is_frozen(path):
            yield from held_folders(view, path)
