"""Patches in git's format: from a job's commit to its code, or from one job's code to another's."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...machine import redaction, secrets
from ...machine.secret_forms import SHORTEST_PART
from ...spec.errors import DdpwError, PlatformError, StoreError
from ...store import history, snapshots
from ...store.folder import JobFolder
from ...store.history import Origin
from .origins import LARGEST_SHOWN, is_named_as_secret
from .repository import git

Version = tuple[str, bytes] | None
"""A file's mode, as git writes it, and its content. None stands for a file that does not exist."""
_PLAIN, _EXECUTABLE, _LINK = "100644", "100755", "120000"


@dataclass
class Patch:
    """The text of a patch, and what is missing from it."""

    text: str = ""
    left_out: dict[str, str] = field(default_factory=dict)
    """The files that differ and are not shown, each with the reason."""
    masked: list[str] = field(default_factory=list)
    """The files in whose new lines a secret has been replaced by `***`."""


class _NotShownError(Exception):
    """A file stays out of the patch, for the reason that the message gives."""


class _Side:
    """The code that a job was submitted with."""

    def __init__(self, job: JobFolder) -> None:
        self.job, self.code, self.origin = job, job.manifest.code, history.origin_of(job)
        self.prefix = self.origin.prefix if self.origin else ""
        self.listing: dict[str, str] | None = None
        """What identifies the content of each of the snapshot's files and inner links, by name."""
        if self.code.snapshot:
            if not (found := snapshots.listing_of(Path(self.code.snapshot))):
                raise StoreError(f"The snapshot of job {job.id}, {self.code.snapshot}, is gone.")
            self.listing = found[0] | {n: to for n, to in found[1].items() if not os.path.isabs(to)}

    def needs_commit(self) -> Origin:
        """Return the Origin, or raise if the job has no commit or that cannot be read any more."""
        origin, job = self.origin, self.job
        other = " Two jobs can still be compared: `ddpw diff ID OTHER`." * bool(self.listing)
        if origin is None:
            raise DdpwError(
                f"The changes of job {job.id} were not recorded here. It was submitted by an older "
                f"release, or from another machine.{other}"
            )
        if not self.code.commit:
            raise DdpwError(f"Job {job.id} has no commit, because {origin.no_commit}.{other}")
        return origin

    def git(self, *arguments: str) -> bytes:
        top = Path(self.needs_commit().repository or "")
        answer = git(top, "--literal-pathspecs", *arguments)
        own = self.code.git_folder  # It outlives a linked work tree that has been removed.
        if answer is None and own:
            answer = git(Path(own), "--git-dir=.", "--literal-pathspecs", *arguments)
        if answer is None:
            raise DdpwError(
                f"Job {self.job.id} ran commit {self.code.commit}, which git cannot read in {top} "
                "any more. The repository may have been moved, or its history rewritten."
            )
        return answer

    def committed(self, name: str) -> Version:
        commit, path = self.code.commit or "", self.prefix + name
        mode, kind, *_ = [*self.git("ls-tree", commit, "--", path).decode().split(), "", ""]
        if kind == "commit":
            raise _NotShownError("it is a submodule")
        return (
            (mode, self.git("cat-file", "--filters", f"{commit}:{path}"))
            if kind == "blob"
            else None
        )

    def submitted(self, name: str) -> Version:
        """Return a file as the job had it. Without a snapshot, an unchanged one is in git."""
        origin, folder = self.origin, history.code_folder(self.job) / history.COPIES
        is_changed = origin and name in origin.changed
        if self.listing is None and not is_changed:
            return None if origin and name in origin.deleted else self.committed(name)
        if self.listing is not None and name not in self.listing:
            if is_changed:
                raise _NotShownError("it was not frozen")
            return None
        path = Path(self.code.snapshot or folder, name)
        if path.is_symlink():
            return _LINK, os.fsencode(os.readlink(path))
        try:
            return _EXECUTABLE if path.stat().st_mode & 0o100 else _PLAIN, path.read_bytes()
        except OSError:
            raise _NotShownError("no copy of it was kept") from None

    def touched(self) -> set[str]:
        origin = self.needs_commit()
        return {*origin.changed, *origin.deleted}


def against_commit(job: JobFolder) -> Patch:
    """Return the patch that turns a job's commit into the code that it was submitted with."""
    side = _Side(job)
    return _patch([side], side.touched(), side.prefix)


def between(one: JobFolder, other: JobFolder) -> Patch:
    """Return the patch that turns the code of `one` into that of `other`."""
    old, new = _Side(one), _Side(other)
    if old.listing is not None and new.listing is not None:
        names = {name for name, _ in old.listing.items() ^ new.listing.items()}
    else:
        names = old.touched() | new.touched()
        if old.code.commit != new.code.commit:
            commits = (old.code.commit or "", new.code.commit or "")
            listed = old.git("diff-tree", "-rz", "--name-only", *commits)
            names |= set(filter(None, os.fsdecode(listed).split("\0")))
    return _patch([old, new], names, old.prefix if old.prefix == new.prefix else "")


def _patch(sides: list[_Side], names: Iterable[str], prefix: str) -> Patch:
    patch, first, last = Patch(), sides[0], sides[-1]
    private = {n: why for side in sides if side.origin for n, why in side.origin.private.items()}
    mask = secrets.Mask(value for side in sides for value in _values(side.job))
    for name in sorted(names):
        try:
            if why := private.get(name) or is_named_as_secret(name) * "it looks like a secret":
                raise _NotShownError(why)
            old = first.committed(name) if first is last else first.submitted(name)
            if old != (new := last.submitted(name)):
                text, is_masked = _of_file(prefix + name, old, new, mask)
                patch.text += text
                patch.masked += [prefix + name] * is_masked
        except _NotShownError as reason:
            patch.left_out[prefix + name] = str(reason)
    return patch


def _values(job: JobFolder) -> list[str]:
    """Return the values that a job's secrets have now, if this process can read them."""
    values: list[str] = []
    for name, reference in job.platform.secrets.items():
        with suppress(PlatformError):
            values += secrets.resolve({name: reference}, job.manifest.cwd).values()
    return [value for value in values if len(value) >= SHORTEST_PART]


def _lines(version: Version) -> list[str]:
    content = version[1] if version else b""
    if len(content) > LARGEST_SHOWN:
        raise _NotShownError(f"it is over {LARGEST_SHOWN // 10**6} MB")
    if b"\0" in content:
        raise _NotShownError("it is not text")
    if b"PRIVATE KEY-----" in content:
        raise _NotShownError("it holds a private key")
    return re.findall(r"[^\n]*\n|[^\n]+", content.decode(errors="surrogateescape"))


def _of_file(path: str, old: Version, new: Version, mask: secrets.Mask) -> tuple[str, bool]:
    """Return one file's part of a patch, and whether a secret was masked in it."""
    if old and new and (old[0] == _LINK) != (new[0] == _LINK):
        raise _NotShownError("it is a link on one side only")
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    parts, is_masked = [f"diff --git {a} {b}\n"], False
    if old and new:
        parts += [f"old mode {old[0]}\nnew mode {new[0]}\n"] * (old[0] != new[0])
    elif only := old or new:
        parts.append(f"{'deleted' if old else 'new'} file mode {only[0]}\n")
    names = (a if old else "/dev/null", b if new else "/dev/null")
    lines = list(difflib.unified_diff(_lines(old), _lines(new), *names))
    parts += lines[:2]
    for line in lines[2:]:
        raw = line.encode(errors="surrogateescape")
        known = (mask.feed(raw) + mask.flush()).decode(errors="surrogateescape")
        if (shown := redaction.in_file(known, path)) != line:
            if not line.startswith("+"):  # With a masked line of the old file, it would not apply.
                raise _NotShownError("a secret is in or beside its changed lines")
            is_masked = True
        parts.append(shown if line.endswith("\n") else f"{shown}\n\\ No newline at end of file\n")
    return "".join(parts), is_masked


def _quoted(path: str) -> str:
    """Return a path as git reads it in a patch's header."""
    raw = os.fsencode(path)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], raw)
    return f'"{escaped.decode()}"' if escaped != raw or " " in path else path
