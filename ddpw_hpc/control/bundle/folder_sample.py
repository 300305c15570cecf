"""Judging from a few of its entries whether a folder holds code or data, without walking it."""

from __future__ import annotations

import itertools
import os
from collections import deque
from contextlib import suppress

from ...store.tree import LARGE_FILE
from ...view import file_kinds

CROWD = 1000
"""A folder with more entries than this is read no further."""
_SAMPLE = 300
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def _first_entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, most))
    return []


def _files(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    return [e for e in entries if not e.is_dir(follow_symlinks=False) and e.name[0] != "."]


class Sample:
    """The first entries of a folder, and on request some of those below it."""

    def __init__(self, folder: str) -> None:
        self._entries = _first_entries(folder, CROWD + 1)
        self.names = [entry.name for entry in self._entries]

    @property
    def is_environment(self) -> bool:
        return any(n in _ENVIRONMENT_MARKS or n.endswith(".dist-info") for n in self.names)

    @property
    def is_crowded(self) -> bool:
        """Whether it has very many entries, of which most are neither code nor settings."""
        own = sum(file_kinds.is_code(n) or file_kinds.is_settings(n) for n in self.names)
        return len(self.names) > CROWD and 2 * own < len(self.names)

    def _below(self) -> tuple[list[os.DirEntry[str]], bool]:
        """Return the files that lie nearest to the top, and whether those are all."""
        seen, pending = list(self._entries), deque(self._entries)
        while pending and len(seen) <= _SAMPLE:
            entry = pending.popleft()
            if entry.is_dir(follow_symlinks=False) and entry.name not in ("__pycache__", ".git"):
                seen += (more := _first_entries(entry.path, _SAMPLE + 1))
                pending += more
        return _files(seen), len(seen) <= _SAMPLE

    def why_linked(self, *, is_named_as_data: bool, is_ignored: bool) -> str | None:
        """Return why a folder with no tracked file is linked as a whole, or None if it is not."""
        direct = [entry.name for entry in _files(self._entries)]
        has_own_code = any(map(file_kinds.is_code, direct))
        if has_own_code and not is_ignored:
            return None
        files, is_all = self._below()
        names = [entry.name for entry in files]
        is_small = is_all and sum(e.stat(follow_symlinks=False).st_size for e in files) < LARGE_FILE
        if is_ignored and not is_small:
            return "ignored, and large"
        if has_own_code or (any(map(file_kinds.is_code, names)) and not is_named_as_data):
            return None
        if any(map(file_kinds.is_result, names)):
            return "holds results"
        is_settings = names and all(map(file_kinds.is_settings, names))
        if is_settings or any(map(file_kinds.is_settings, direct)):
            return None
        if is_named_as_data or not is_small or all(map(file_kinds.is_data, names)):
            return "holds data" if names else "holds no code"
        return None
