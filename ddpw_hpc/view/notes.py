"""A job's notes on files of its project. Each is one file, whose name says what happened."""

from __future__ import annotations

import posix

FOLDER = "files"
WROTE = "wrote"
"""The job has written this file or folder of the project."""
READ_LIVE = "live"
"""The job has read a version of this file that is newer than its submission."""
READ_FROZEN = "frozen"
"""The job has read this file as it was submitted, although the original has changed since."""
OVERWROTE = "overwrote"
"""The job has replaced a version that is newer than its submission. The note holds that version."""
NOT_REMOVED = "left"
"""A shell or a native library has removed or renamed this in the view, and the original stays."""
_LONGEST = 230


def place(job: str, kind: str, name: str) -> str:
    """Return the path of a note on `name`, which is relative to the project if it lies in it."""
    flat = name.replace("%", "%25").replace("/", "%2F")
    while len(flat.encode(errors="replace")) > _LONGEST:
        flat = "..." + flat[8:]
    return f"{job}/{FOLDER}/{kind}-{flat}"


def add(job: str, kind: str, name: str, content: bytes = b"") -> None:
    """Write a note, unless it is there. A failure must not disturb the task, and is passed over."""
    try:
        flags = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL
        descriptor = posix.open(place(job, kind, name), flags, 0o600)
        try:
            while content:
                content = content[posix.write(descriptor, content) :]
        finally:
            posix.close(descriptor)
    except OSError:
        pass


def named(listing: list[str], kind: str) -> list[str]:
    """Return the files that have a note of this kind, given the names in the notes' folder."""
    flat = (name.removeprefix(f"{kind}-") for name in listing if name.startswith(f"{kind}-"))
    return sorted(name.replace("%2F", "/").replace("%25", "%") for name in flat)
