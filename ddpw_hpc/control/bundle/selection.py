"""Deciding which of a project's files a snapshot freezes, links or leaves out, and why."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...spec.errors import PlatformError
from ...store.tree import LARGE_FILE, MAX_FILES, Tree, is_catch_all
from ...view import file_kinds
from . import secret_files, size_limits
from .folder_sample import CROWD, Sample
from .repository import Repository, folders_of, is_repository, patterns

Use = Literal["view", "copy", "away"]
"""What the snapshot is for: a job's view, a job's own copy, or a copy on another machine."""

_DATA_NAMES = {"data", "dataset", "datasets", "checkpoints", "outputs", "runs", "logs", "wandb"}
_MORE_DATA_NAMES = {"output", "results", "multirun", "mlruns", "lightning_logs", "cache", "log"}
_NEVER = {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", ".ddpw"}
_CACHES = {".mypy_cache", ".ruff_cache", ".pytest_cache", ".hypothesis"}
_IMPORTABLE = (".py", ".so", ".pyd", ".dylib")
_LARGEST_IGNORED = 10**6
_MOST_TRACKED_DATA = 2 * CROWD
SECRET = "looks like a secret"


@dataclass(frozen=True)
class Wishes:
    """What a job asks of its snapshot."""

    use: Use
    needed: Iterable[Path] = ()
    """The files that the task runs or imports, which are frozen even if they are ignored."""
    include: Iterable[str] = ()
    avoid: Iterable[Path] = ()
    """The paths that are never copied: job stores, and the files that `secrets` names."""
    reads_dotenv: bool = False
    is_optional: bool = False
    """Whether the task is a command that may not use the project's code at all."""


def select(root: Path, wishes: Wishes) -> Tree:
    with ExitStack() as stack:
        walk = _Walk(root, wishes, stack)
        walk.visit("", walk.repository(""), is_catch_all(root) and not is_repository(root))
    size_limits.enforce(walk.tree, walk.needed, may_link_code=wishes.is_optional)
    return walk.tree


def _included(root: Path, include: Iterable[str]) -> set[str]:
    found = set()
    for pattern in include:
        inner = os.path.relpath(root / os.path.expanduser(pattern), root)
        is_inside = inner != "." and not f"{inner}/".startswith("../")
        matches = [root / inner] if os.path.lexists(root / inner) else root.glob(inner)
        if not is_inside or not (matches := list(matches)):
            raise PlatformError(
                f"include names {pattern!r}, which matches nothing inside the project {root}."
            )
        found |= {str(path.relative_to(root)) for path in matches}
    return found


class _Walk:
    """A walk over a project that fills in a Tree."""

    def __init__(self, root: Path, wishes: Wishes, stack: ExitStack) -> None:
        self.tree, self.wishes, self._stack = Tree(root), wishes, stack
        self.is_view = wishes.use == "view"
        self.avoid = set(map(str, wishes.avoid))
        self.unwanted = patterns(root / ".ddpwignore")
        self.included = _included(root, wishes.include)
        inside = (str(p.relative_to(root)) for p in wishes.needed if p.is_relative_to(root))
        self.needed = {part for p in (*inside, *self.included) for part in (p, *folders_of(p))}
        self._is_catch_all = is_catch_all(root) and not is_repository(root)

    def repository(self, prefix: str) -> Repository:
        found = self._stack.enter_context(closing(Repository(self.tree.root / prefix, prefix)))
        self.tree.tracked[prefix] = found.tracked
        return found

    def visit(self, prefix: str, git: Repository, is_sparse: bool) -> None:
        """Add a folder's entries. In a sparse one, an untracked file is frozen only as a source."""
        if len(self.tree.files) > 4 * MAX_FILES:
            size_limits.refuse(self.tree)
        for entry in list(os.scandir(self.tree.root / prefix)):
            path = prefix + entry.name
            if entry.name in _NEVER or entry.name in _CACHES:
                continue
            try:
                if entry.path in self.avoid:
                    self._pass_over(entry, path, SECRET if entry.is_file() else "a job store")
                elif entry.is_dir(follow_symlinks=False):
                    self._folder(entry, path, git, is_sparse)
                elif entry.is_symlink() or entry.is_file():
                    self._file(entry, path, git, is_sparse)
            except (PermissionError, FileNotFoundError):  # Someone else's, or gone since listing.
                continue

    def _link(self, entry: os.DirEntry[str], path: str, reason: str) -> None:
        self.tree.reasons[path] = reason
        if entry.is_dir():
            self.tree.folders.add(path)
        # A view links whatever it finds, except for sources that it takes to be new.
        if not self.is_view or file_kinds.is_source(entry.name):
            self.tree.links[path] = entry.path

    def _pass_over(self, entry: os.DirEntry[str], path: str, reason: str) -> None:
        """Leave a file out of a copy of the project. A view, which lacks nothing, links it."""
        if self.is_view and entry.path in self.avoid:
            self.tree.reasons[path] = reason  # It is linked only once the task asks for it.
        elif self.is_view:
            self._link(entry, path, reason)
        else:
            self.tree.reasons[path] = reason
            self.tree.left_out.append(path)

    def _is_included(self, path: str) -> bool:
        return bool(self.included and self.included & {path, *folders_of(path)})

    def _folder(self, entry: os.DirEntry[str], path: str, git: Repository, is_sparse: bool) -> None:
        name, sample = entry.name.lower(), Sample(entry.path)
        is_named = name in _DATA_NAMES or (self.is_view and name in _MORE_DATA_NAMES)
        is_named = is_sparse or (is_named and "__init__.py" not in sample.names)
        if path not in self.needed and not self._is_included(path):
            if reason := self._why_linked(entry, path, git, sample, is_named):
                self._link(entry, path, reason)
                return
        elif not is_named:
            is_named = sample.is_environment or git.ignores(path, True) or self.unwanted(path, True)
        is_own = ".git" in sample.names and not git.ignores(path, True)
        self.visit(f"{path}/", self.repository(f"{path}/") if is_own else git, is_named)

    def _why_linked(
        self, entry: os.DirEntry[str], path: str, git: Repository, sample: Sample, is_named: bool
    ) -> str | None:
        """Return why a folder is linked as a whole, or None if each of its entries is judged."""
        may_be_data = is_named or self.is_view  # A copy takes all that is not known to be data.
        if self.unwanted(path, True):
            return "in .ddpwignore"
        if self._is_catch_all:
            return "not part of the script's project"
        if tracked := git.counts[path]:
            if tracked > _MOST_TRACKED_DATA and path not in git.source_folders and may_be_data:
                return f"holds data, in {tracked:,} files"
            is_mostly_data = sample.is_crowded and 2 * tracked < CROWD and may_be_data
            return "holds data" if is_mostly_data and path not in git.source_folders else None
        if sample.is_environment or entry.name == "node_modules":
            return "holds installed libraries"
        if secret_files.is_secret(entry.name):
            return SECRET
        is_ignored = git.ignores(path, True)
        if is_ignored and not self.is_view:
            return "ignored"
        if not may_be_data or path in git.tracked:  # Git lists a submodule like a file.
            return None
        if "__init__.py" not in sample.names and secret_files.may_be_secret(entry.name):
            return SECRET
        if entry.name.startswith(".") or sample.is_crowded:
            return "holds data"
        return sample.why_linked(is_named_as_data=is_named, is_ignored=is_ignored)

    def _file(self, entry: os.DirEntry[str], path: str, git: Repository, is_sparse: bool) -> None:
        fate, reason = self._fate(entry, path, git, is_sparse)
        if fate != "freeze":
            (self._link if fate == "link" else self._pass_over)(entry, path, reason)
        elif entry.is_symlink():
            self._symbolic_link(entry, path)
        elif os.access(entry.path, os.R_OK):
            self.tree.files[path], self.tree.reasons[path] = entry.stat().st_size, reason

    def _fate(
        self, entry: os.DirEntry[str], path: str, git: Repository, is_sparse: bool
    ) -> tuple[Literal["freeze", "link", "pass"], str]:
        """Return what becomes of a file, and why. The first rule that applies decides."""
        name, is_tracked, is_needed = entry.name, path in git.tracked, path in self.needed
        if name == ".env":
            return "link" if self.wishes.reads_dotenv else "pass", SECRET
        if secret_files.is_secret(name) and not is_tracked and path not in self.wishes.include:
            return "pass", SECRET
        if self._is_included(path):
            return "freeze", "in include"
        if self.is_view and not (is_tracked or is_needed) and file_kinds.is_data(name):
            return "link", "data or a result"
        size = entry.stat(follow_symlinks=False).st_size
        if size > LARGE_FILE:
            return "link", f"over {LARGE_FILE // 10**6} MB"
        is_ignored = git.ignores(path, False)
        # Code that merely handles secrets is frozen, unless git is told to keep it private.
        is_suspect = (
            self.is_view and not is_tracked and (is_ignored or not file_kinds.is_code(name))
        )
        if is_suspect and (
            secret_files.may_be_secret(name) or secret_files.holds_secret(entry.path)
        ):
            return "link", SECRET
        if is_needed:
            return "freeze", "run or imported"
        if self.unwanted(path, False):
            return "pass", "in .ddpwignore"
        if is_tracked:
            return "freeze", "tracked"
        if is_ignored and not self.is_view:
            # Built extensions and generated modules are ignored by git, yet imported.
            is_wanted = self.wishes.use == "copy" and file_kinds.is_source(name)
            return "link" if is_wanted or name.endswith(
                _IMPORTABLE
            ) or entry.is_dir() else "pass", "ignored"
        if is_ignored and size > _LARGEST_IGNORED:
            return "link", "ignored, and large"
        if is_sparse and not self._is_source(name):
            return "link", "not code or settings"
        return "freeze", "ignored, but small" if is_ignored else "small"

    def _is_source(self, name: str) -> bool:
        """Whether a file is frozen although it lies among data, or in a home folder."""
        if self._is_catch_all and not self.is_view:
            return name.endswith(".py") and name[0] != "."
        return name[0] != "." and (file_kinds.is_code(name) or file_kinds.is_settings(name))

    def _symbolic_link(self, entry: os.DirEntry[str], path: str) -> None:
        """Keep a link. One within the project becomes relative, to stay in the snapshot."""
        self._link(entry, path, "a symbolic link")
        target = os.path.realpath(entry.path)
        if Path(target).is_relative_to(self.tree.root):
            self.tree.links[path] = os.path.relpath(target, os.path.dirname(entry.path))
