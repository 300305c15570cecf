"""Finding what has changed in a job's folder, to send it to the mirror. `mirror` writes it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import metrics
from .file_choice import EVERY_FILE, FileChoice
from .folder import JOURNAL, JobFolder
from .history import SOFTWARE
from .outages import patiently
from .records import refresh

RECORDS, LOGS, RESULTS, OUTPUTS, CHECKPOINTS = (
    "records",
    "logs",
    "results",
    "outputs",
    "checkpoints",
)
METRICS = "metrics"
GROWING = (LOGS, METRICS)
"""The kinds of files that are only appended to."""
WITHHELD = ".away"
"""The suffix of an empty file that stands in for a large result until it is asked for."""
SENDING = "sending"
"""The file in a rented box's job store that is touched while files are being fetched."""
Known = dict[str, list[int]]
"""The files that a mirror has, by name.

Each has its size and modification time, followed by the bytes received if it is incomplete.
"""
Piece = tuple[dict[str, Any], bytes]
"""A header that names a file or a link, and one chunk of the file's content."""

_Found = tuple[os.DirEntry[str], str]
"""A file, and its name in the mirror."""

_CHUNK = 1 << 18
_SMALL_RESULT = 1 << 16
_OURS_ALONE = re.compile(r"\..*|stack.*|setup\..*|rendezvous|submission\.json|waiting\.json")
_WORKERS_TO_A_HOST = 1000


def kind_of(name: str) -> str:
    """Return the kind of the file at `name`, which is a path within a job's folder."""
    parts = name.split("/")
    if parts[0] == "checkpoints":
        return CHECKPOINTS
    if "output" in parts:
        return OUTPUTS
    if name.endswith(metrics.SUFFIX) or name == JOURNAL:
        return METRICS
    return LOGS if name.endswith(".log") else RESULTS if name.endswith(".pkl") else RECORDS


def _is_chosen(name: str, choice: FileChoice) -> bool:
    """Whether a file in a job's folder is to be sent. Only a task's own files can be left out."""
    parts, kind = name.split("/"), kind_of(name)
    if kind not in (OUTPUTS, CHECKPOINTS):
        return True
    inside = "/".join(parts[parts.index("output") + 1 if kind == OUTPUTS else 1 :])
    trial = f"trial-{parts[2].partition('.')[0]}" if parts[0] == "trials" else ""
    return choice.takes(inside, trial)


def _offset(name: str, had: list[int], status: os.stat_result) -> int:
    """Return how much of a file the mirror can keep, given what it `had` of it."""
    if kind_of(name) in GROWING:
        return had[0] if had[0] <= status.st_size else 0
    return had[2] if len(had) == 3 and had[:2] == [status.st_size, status.st_mtime_ns] else 0


class Changes:
    """The source of one mirror's updates. It remembers what was sent, and sends only the rest."""

    def __init__(self, job: JobFolder, known: Known) -> None:
        self._job, self._known = job, known
        self._part = job.manifest.part
        self._finished: dict[tuple[frozenset[str], FileChoice], set[str]] = {}
        self._uncached = False

    def since(
        self,
        launch: int,
        wanted: frozenset[str],
        choice: FileChoice = EVERY_FILE,
        *,
        uncached: bool = False,
    ) -> Iterator[Piece]:
        """Yield the pieces that the mirror lacks, for the launches up to number `launch`.

        Records and small results are always sent, and other kinds only if they are `wanted`. The
        files that a record refers to come before that record. With `uncached`, nothing is taken
        from the file system's cache or from an earlier listing.
        """
        self._uncached = uncached
        if uncached:
            self._finished.clear()
            refresh(self._job.path)
        finished = self._finished.setdefault((wanted, choice), set())
        for entry, name in self._files(launch, wanted, choice, finished):
            with suppress(FileNotFoundError):  # It has gone since the listing.
                yield from self._file(entry, name, wanted)

    def backlog(self, launch: int, wanted: frozenset[str], choice: FileChoice) -> int:
        """Return how many bytes of the wanted kinds `since` would send."""
        count = 0
        for entry, name in self._files(launch, wanted, choice, set()):
            with suppress(FileNotFoundError):
                if kind_of(name) in wanted and entry.is_file(follow_symlinks=False):
                    status, had = entry.stat(), self._known.get(name, [0, -1])
                    if had != [status.st_size, status.st_mtime_ns]:
                        count += status.st_size - _offset(name, had, status)
        return count

    def _files(
        self, launch: int, wanted: frozenset[str], choice: FileChoice, finished: set[str]
    ) -> Iterator[_Found]:
        """Yield the files to compare with the mirror. `finished` keeps the trials that are done."""
        tops = [f"launch-{number}" for number in range(launch + 1)]
        tops += ["trials", *["output"] * (OUTPUTS in wanted)]
        for top in tops + ["checkpoints"] * (CHECKPOINTS in wanted):
            found = self._folder(top, wanted, finished)
            yield from (one for one in found if choice == EVERY_FILE or _is_chosen(one[1], choice))

    def _folder(self, folder: str, wanted: frozenset[str], finished: set[str]) -> Iterator[_Found]:
        if self._uncached:
            refresh(self._job.path / folder)
        try:
            entries = patiently(lambda: list(os.scandir(self._job.path / folder)), self._job.path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        is_users = kind_of(folder) in (OUTPUTS, CHECKPOINTS)
        is_bucket = folder.count("/") == 1 and folder.startswith("trials/")
        if is_bucket:  # A completed trial never changes, and a sweep may have a great many.
            entries = [entry for entry in entries if entry.name.partition(".")[0] not in finished]
        names = [entry.name for entry in entries]
        entries.sort(key=lambda e: (not e.is_dir(follow_symlinks=False), e.name.endswith(".json")))
        for entry in entries:
            name = f"{folder}/{entry.name}"
            if not is_users and _OURS_ALONE.fullmatch(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                if kind_of(name) != OUTPUTS or OUTPUTS in wanted:
                    yield from self._folder(name, wanted, finished)
            elif shown := self._mirrored(name):
                yield entry, shown
        if is_bucket:
            finished.update(n[:-5] for n in names if n.endswith(".json") and n[:-5].isdecimal())

    def _mirrored(self, name: str) -> str | None:
        """Return a file's name in the mirror, or None if the file is not mirrored.

        The mirror merges the folders of all of a job's hosts, so names that would clash change.
        """
        top, own, *rest = name.split("/")
        if not top.startswith("launch-"):
            return name
        if own == "end.json":  # The end is sent with the job's state, after all the files.
            return None
        if self._part is None or own.startswith("attempt-") or own == "held":
            return name
        if worker := re.fullmatch(r"worker-(\d+)(\.log)?", own):
            number = self._part.index * _WORKERS_TO_A_HOST + int(worker[1])
            return "/".join([top, f"worker-{number}{worker[2] or ''}", *rest])
        if own == SOFTWARE and self._part.index == 0:
            return name
        return f"{top}/batch-{self._part.index}.log" if own == "batch.log" else None

    def _file(self, entry: os.DirEntry[str], name: str, wanted: frozenset[str]) -> Iterator[Piece]:
        kind = kind_of(name)
        if self._uncached and kind in GROWING and kind in wanted:
            refresh(Path(entry.path))
        status = entry.stat(follow_symlinks=False)
        if kind == RESULTS and RESULTS not in wanted and status.st_size > _SMALL_RESULT:
            if name not in self._known and name + WITHHELD not in self._known:
                yield {"name": name + WITHHELD, "size": 0, "time": 0, "at": 0}, b""
                self._known[name + WITHHELD] = [0, 0]
        elif entry.is_symlink():
            yield {"name": name, "link": os.readlink(entry.path)}, b""
        elif entry.is_file() and (kind in wanted or kind in (RECORDS, RESULTS)):
            had = self._known.get(name, [0, -1])
            if had != [status.st_size, status.st_mtime_ns]:
                yield from self._content(entry.path, name, had)

    def rest_of(self, name: str, offset: int) -> Iterator[Piece]:
        """Yield the pieces of the log at `name` from `offset` on."""
        return self._content(str(self._job.path / name), name, [offset, -1])

    def _content(self, path: str, name: str, had: list[int]) -> Iterator[Piece]:
        with patiently(lambda: open(path, "rb"), self._job.path) as file:
            status = os.fstat(file.fileno())
            size, version = status.st_size, [status.st_size, status.st_mtime_ns]
            at = _offset(name, had, status)
            head = {"name": name, "size": size, "time": version[1], "x": status.st_mode & 0o100}
            file.seek(at)
            while (data := file.read(min(_CHUNK, size - at))) or at == size:
                yield head | {"at": at}, data
                if (at := at + len(data)) == size:
                    self._known[name] = version
                    break
