"""Where a path in a view leads, and keeping the view in step with what the job writes.

A view mirrors the whole file system below one folder: `/home/ada/x` is `BASE/home/ada/x` there. It
*holds* copies of the frozen files, and the folders above them. Every other name is a link to the
*original*. A *stray* is a file that a program has written into the view without Python's help.

All paths that these methods take are originals. The calls go to `posix`, since `os` is redirected.
"""

from __future__ import annotations

import errno
import json
import posix
import stat
from collections.abc import Container, Sequence
from contextlib import suppress
from os.path import basename, dirname
from shutil import rmtree
from typing import NamedTuple

from . import file_kinds, notes

VARIABLE = "DDPW_VIEW"
LATE = "/."
"""What the target of a link starts with if the link was made while the task ran."""
_DAY = 86400
_LARGEST_COPY = 10 * 10**6
_MOST_NOTES = 30


class Spot(NamedTuple):
    """The place in a view at which a path ends, or leaves it."""

    entry: str
    """The part of the path that the view has a name for, or would have."""
    path: str
    is_held: bool


def base_for(job: str) -> str:
    """Return the folder of a job's view. Inside the job's own, its links would mislead `scp -r`."""
    return f"{dirname(dirname(job))}/views/{basename(job)}"


def status_of(path: str) -> posix.stat_result | None:
    try:
        return posix.lstat(path)
    except OSError:
        return None


def content_of(path: str) -> bytes | None:
    """Return what a file holds, or None if it cannot be read or is too large to be frozen."""
    try:
        descriptor = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    except OSError:
        return None
    try:
        size = posix.fstat(descriptor).st_size
        return posix.read(descriptor, size) if size <= _LARGEST_COPY else None
    except OSError:
        return None
    finally:
        posix.close(descriptor)


class View:
    """One job's view. Its times come from the file server, whose clock also dates edits."""

    def __init__(self, job: str, root: str, snapshot: str, times: Sequence[float]) -> None:
        """`times` are those of the submission, the job's start, and the end of its `setup`."""
        self.job, self.root, self.snapshot = job, root, snapshot
        self.submitted, self.began, self.built = times
        self.is_first = True
        """Whether the job comes after no other, whose outputs it would need."""
        self.base = base_for(job)
        self.named: dict[str, str] = {}
        """The held files and folders that the command line names, by how it spells them."""
        self.is_followed = True
        """Whether a script or a module that is asked for in the project comes from the view."""
        self._noted: set[tuple[str, str]] = set()
        self._read: set[str] = set()
        self._is_held_folder: dict[str, bool] = {}

    def encode(self) -> str:
        return json.dumps({k: v for k, v in vars(self).items() if not k.startswith("_")})

    @classmethod
    def decode(cls, text: str) -> View:
        view = cls("", "", "", (0, 0, 0))
        vars(view).update(json.loads(text))
        return view

    def in_project(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.root}/")

    def original(self, path: str) -> str | None:
        """Return the original of a path in the view, or None for any other path."""
        return path[len(self.base) :] or "/" if f"{path}/".startswith(f"{self.base}/") else None

    def find(self, path: str) -> Spot:
        """Follow a path through the view, as far as the view holds it."""
        at = self.root if self.in_project(path) else ""
        rest = path[len(at) :].split("/")[::-1]
        for _ in range(4096):  # Links may form a circle.
            if not rest:
                break
            name = rest.pop()
            if name in ("", ".", ".."):
                at = at.rpartition("/")[0] if name == ".." else at
                continue
            at = f"{at}/{name}"
            try:
                target = posix.readlink(self.base + at)
            except OSError as error:
                if error.errno == errno.EINVAL or self._is_hidden(at):
                    continue
                return Spot(at, "/".join([at, *rest[::-1]]), is_held=False)
            if target in (at, LATE + at):
                if rest[-1:] == [".."] and stat.S_ISDIR(getattr(status_of(at), "st_mode", 0)):
                    continue
                return Spot(at, "/".join([at, *rest[::-1]]), is_held=False)
            if target.startswith("/") or not rest:
                return Spot(at, "/".join([at, *rest[::-1]]), is_held=True)
            at = at.rpartition("/")[0]
            rest += target.split("/")[::-1]
        return Spot(at, at or "/", is_held=True)

    def is_frozen(self, path: str) -> bool:
        """Whether the view holds a file as it was submitted, or a folder that it was built with."""
        found = status_of(self.base + path)
        if not found or stat.S_ISLNK(found.st_mode):
            return False
        if f"{self.root}/".startswith(f"{path}/"):
            return True
        before = self.in_project(path) and status_of(self.snapshot + path[len(self.root) :])
        if not before or stat.S_IFMT(before.st_mode) != stat.S_IFMT(found.st_mode):
            return False
        return stat.S_ISDIR(found.st_mode) or found.st_mtime % _DAY == 0

    def is_stray(self, path: str) -> bool:
        found = status_of(self.base + path)
        return bool(found and not stat.S_ISLNK(found.st_mode)) and not self.is_frozen(path)

    def stray_on(self, path: str) -> str | None:
        """Return the stray that a normalised path in the project leads to or through, if any.

        What a folder is in the view is looked up once, so a file in linked data costs no call.
        """
        at = self.root
        for name in path[len(at) + 1 :].split("/") if path.startswith(f"{at}/") else ():
            at = f"{at}/{name}"
            if at not in self._is_held_folder or at == path:
                if not (found := status_of(self.base + at)):
                    return None
                is_link = stat.S_ISLNK(found.st_mode)
                if not is_link and not self.is_frozen(at):
                    return at
                if at != path:
                    self._is_held_folder[at] = not is_link
            if at != path and not self._is_held_folder[at]:
                return None
        return None

    def _is_hidden(self, path: str) -> bool:
        """Whether a file is code or configuration that was added while the job was queued."""
        if not (self.is_first and self.in_project(path) and file_kinds.is_source(path)):
            return False
        found = status_of(path)
        return bool(found and self.submitted < max(found.st_mtime, found.st_ctime) < self.began)

    def _is_own_folder(self, folder: str) -> bool:
        """Whether no link lies on the way to a folder of the view, so that changing it is safe."""
        return self.find(folder) == (folder.rstrip("/"), folder, True) and self.is_frozen(
            folder.rstrip("/")
        )

    def link(self, path: str) -> None:
        """Give the view a link to an original that it has no name for yet."""
        is_missing = not status_of(self.base + path) and status_of(path)
        if is_missing and self._is_own_folder(dirname(path)):
            with suppress(OSError):
                posix.symlink(LATE + path, self.base + path)

    def is_early(self, entry: str) -> bool:
        """Whether the view has had a link for this name since before the task began."""
        with suppress(OSError):
            return posix.readlink(self.base + entry) == entry
        return False

    def fill(
        self, folder: str, most: int | None = None, prefix: str = LATE, skip: Container[str] = ()
    ) -> None:
        """Link all that a held folder lacks, unless its original has more than `most` entries."""
        names = []
        with suppress(OSError), posix.scandir(folder or "/") as entries:
            for entry in entries:
                names.append(entry.name)
                if most and len(names) > most:
                    return
        for name in {*names} - {*posix.listdir(self.base + folder), "__pycache__"}:
            if (path := f"{folder}/{name}") not in skip and not self._is_hidden(path):
                with suppress(OSError):  # Another process was first.
                    posix.symlink(prefix + path, self.base + path)

    def follow(self, path: str) -> None:
        """Make the view show an original that has just been written, moved or removed."""
        own, is_there = self.base + path, bool(status_of(path))
        if not self._is_own_folder(dirname(path)) or self.is_stray(path):
            return
        found = status_of(own)
        with suppress(OSError):
            if found and stat.S_ISDIR(found.st_mode):
                if not is_there:
                    own_now = f"{self.job}/.{posix.urandom(6).hex()}.tmp"
                    posix.rename(own, own_now)
                    rmtree(own_now)
            elif not is_there:
                posix.unlink(own)
            elif not found or not stat.S_ISLNK(found.st_mode):
                draft = f"{self.job}/.{posix.urandom(6).hex()}.tmp"
                posix.symlink(LATE + path, draft)
                posix.rename(draft, own)

    def name_of(self, path: str) -> str:
        return path.removeprefix(f"{self.root}/")

    def note(self, kind: str, path: str, content: bytes = b"") -> None:
        is_wanted = kind in (notes.WROTE, notes.OVERWROTE) or len(self._read) < _MOST_NOTES
        if is_wanted and (kind, path) not in self._noted:
            self._noted.add((kind, path))
            self._read |= {path} if kind in (notes.READ_LIVE, notes.READ_FROZEN) else set()
            notes.add(self.job, kind, self.name_of(path), content)

    def has_written(self, path: str) -> bool:
        marker = notes.place(self.job, notes.WROTE, self.name_of(path))
        return (notes.WROTE, path) in self._noted or bool(status_of(marker))

    def is_edited(self, path: str) -> bool:
        """Whether the original of a frozen file differs from it by now."""
        found = status_of(path)
        if found and max(found.st_mtime, found.st_ctime) < self.submitted - 60:
            return False
        return content_of(path) != content_of(self.base + path)

    def is_edited_by_hand(self, path: str) -> bool:
        """Whether a frozen file's original has changed, and probably not through this job."""
        found = status_of(path)
        is_ours = found and found.st_mtime >= self.began and not file_kinds.is_source(path)
        return not is_ours and self.is_frozen(path) and self.is_edited(path)

    def note_reading(self, path: str, found: posix.stat_result) -> None:
        """Note it if an original that is being read is newer than the job's submission.

        A change after the task began counts only for a frozen file. Any other may be its own work.
        """
        if max(found.st_mtime, found.st_ctime) < self.submitted or not stat.S_ISREG(found.st_mode):
            return
        is_held = self.in_project(path) and self.find(path).is_held and self.is_frozen(path)
        if self.is_edited(path) if is_held else self.submitted < found.st_mtime < self.built:
            self.note(notes.READ_LIVE, path)

    def note_removal(self, path: str) -> None:
        """Note it if a name has been taken from the view without Python, so the original stays."""
        now, is_own = status_of(self.base + path), path.endswith("/__pycache__")
        if is_own or (now and not stat.S_ISDIR(now.st_mode)) or not status_of(path):
            return
        with suppress(OSError):
            if posix.readlink(path) == self.base + path:
                return
        if not self.has_written(path):
            self.note(notes.NOT_REMOVED, path)

    def note_overwriting(self, spot: Spot) -> None:
        """Keep an original that is about to be replaced, if another wrote it after submission."""
        found = status_of(spot.path)
        if not found or not stat.S_ISREG(found.st_mode) or found.st_mtime <= self.submitted:
            return
        if found.st_mtime >= self.built and self.has_written(spot.entry):
            return
        if not self.has_written(spot.path) and not basename(spot.path).startswith("."):
            self.note(notes.OVERWROTE, spot.path, content_of(spot.path) or b"")
