"""Telling which of the project's files changed between a job's submission and its use of them."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...store import records
from ...store.folder import JobFolder
from ...view import building, notes

_KINDS = {
    "read_changed": notes.READ_LIVE,
    "read_as_submitted": notes.READ_FROZEN,
    "overwritten": notes.OVERWROTE,
}


def changed_files(job: JobFolder) -> dict[str, list[str]]:
    """Return the changed files that the job has used, by what it did with them."""
    listing = records.names_in(job.path / notes.FOLDER) if building.has_view(job) else []
    found = {key: notes.named(listing, kind) for key, kind in _KINDS.items()}
    root, written = job.manifest.code.root or "", set(notes.named(listing, notes.WROTE))
    found["not_removed"] = [  # A file that the job wrote afterwards has been replaced after all.
        name
        for name in notes.named(listing, notes.NOT_REMOVED)
        if name not in written or os.path.isdir(os.path.join(root, name))
    ]
    return found


def _shown(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def lines(job: JobFolder, *, only_surprises: bool = False) -> Iterator[str]:
    """Yield a sentence for each kind of use. A file that was read as submitted is no surprise."""
    found = changed_files(job)
    if names := found["read_changed"]:
        yield f"Changed after the submission, and read in the changed version: {_shown(names)}."
    if (names := found["read_as_submitted"]) and not only_surprises:
        yield f"Changed after the submission, and read as submitted: {_shown(names)}."
    if names := found["not_removed"]:
        yield (
            "A shell or a native library removed or renamed these only in the job's view, so your "
            f"project still has them: {_shown(names)}. With source=False it acts on the originals."
        )
    for name in found["overwritten"][:10]:
        kept = notes.place(str(job.path), notes.OVERWROTE, name)
        where = f"That version is kept as {kept}" if os.path.getsize(kept) else "No copy was kept"
        yield f"The job overwrote {name}, which had changed after the submission. {where}."
    if names := found["overwritten"][10:]:
        yield f"It also overwrote {_shown(names)}. See {job.path / notes.FOLDER}."
