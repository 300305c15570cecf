"""Telling which files pip has put into a folder on `sys.path`, as `pip install --target` does."""

from __future__ import annotations

import functools
import os
import posix
import sys
from contextlib import suppress

_IMPORTABLE = (".py", ".so")


@functools.cache
def installed_in(folder: str) -> frozenset[str]:
    """Return the modules' files that the folder's `.dist-info` records list, relative to it.

    The records decide, because the user's own code may lie in the same folder.
    """
    listed: list[str] = []
    with suppress(OSError):
        # In a rank, os.listdir would bring a folder of the view up to date, which costs more.
        for name in (name for name in posix.listdir(folder) if name.endswith(".dist-info")):
            with suppress(OSError), open(f"{folder}/{name}/RECORD", errors="replace") as record:
                listed += (line.partition(",")[0] for line in record)
    return frozenset(path for path in listed if path.endswith(_IMPORTABLE))


def holds(path: str) -> bool:
    """Whether a module's file was installed into one of the folders on `sys.path`."""
    entries = sys.path if path.endswith(_IMPORTABLE) else ()
    folders = (os.path.abspath(entry) for entry in entries if entry and isinstance(entry, str))
    path = os.path.abspath(path) if entries else path
    return any(
        path.startswith(f"{folder}/") and path[len(folder) + 1 :] in installed_in(folder)
        for folder in folders
    )
