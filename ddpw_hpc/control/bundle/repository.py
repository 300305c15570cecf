"""What git says about a project: the files that it tracks or ignores, and its commit."""

from __future__ import annotations

import os
import subprocess
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...spec.errors import DdpwError
from ...store.text import decode
from ...view import file_kinds

Ignores = Callable[[str, bool], bool]
"""A test of a path, which is also told whether that is a folder."""
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore", ".placeholder")


def git(folder: Path, *arguments: str, feed: bytes = b"") -> bytes | None:
    """Return what a git command prints, or None if it fails or git is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, input=feed, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout


def is_repository(folder: Path) -> bool:
    """Whether a folder is the top of a work tree. A home full of dotfiles does not count."""
    return (folder / ".git").exists() and folder != Path.home().resolve()


def patterns(file: Path) -> Ignores:
    """Return the test that a file in the format of `.gitignore` describes."""
    if not file.is_file():
        return lambda path, is_folder: False
    import pathspec

    try:
        spec = pathspec.GitIgnoreSpec.from_lines(decode(file.read_bytes()).splitlines())
    except ValueError as error:
        raise DdpwError(f"Cannot read {file}: {error}") from None
    return lambda path, is_folder: spec.match_file(path + "/" * is_folder)


@dataclass(frozen=True)
class Head:
    """The commit that a work tree is at, and where git keeps its files."""

    commit: str
    branch: str | None
    common: Path
    index: Path


def head(root: Path) -> Head | None:
    """Return the Head of the work tree at `root`, or None if there is none or it has no commit."""
    asked = ("--git-common-dir", "--git-path", "index", "HEAD", "--symbolic-full-name", "HEAD")
    if not is_repository(root) or not (answer := git(root, "rev-parse", *asked)):
        return None
    common, index, commit, name = os.fsdecode(answer).splitlines()[:4]
    branch = name.removeprefix("refs/heads/") if name != "HEAD" else None
    return Head(commit, branch, root / common, root / index)


class Repository:
    """The files of one work tree. Outside git, nothing is tracked and `.gitignore` still counts."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        """All paths start with `prefix`, which is the way from the project's root to `folder`."""
        self._folder, self._prefix = folder, prefix
        listing = git(folder, "ls-files", "-z") if is_repository(folder) else None
        self._has_git = listing is not None
        self.tracked = {prefix + name for name in os.fsdecode(listing or b"").split("\0") if name}
        self._checker: subprocess.Popen[bytes] | None = None

    @cached_property
    def counts(self) -> Counter[str]:
        """How many files are tracked below each folder, except those that only keep it there."""
        direct = Counter(
            path.rpartition("/")[0] for path in self.tracked if not path.endswith(_PLACEHOLDERS)
        )
        counts: Counter[str] = Counter()
        for folder, count in direct.items():
            counts.update(dict.fromkeys(folders_of(f"{folder}/"), count))
        return counts

    @cached_property
    def source_folders(self) -> set[str]:
        """The folders below which code or settings are tracked."""
        found = (p for p in self.tracked if file_kinds.is_code(p) or file_kinds.is_settings(p))
        return {folder for path in found for folder in folders_of(path)}

    @cached_property
    def _patterns(self) -> Ignores:
        return patterns(self._folder / ".gitignore")

    def ignores(self, path: str, is_folder: bool) -> bool:
        """Whether git ignores a path. Asking for each one spares git a walk through the data."""
        if path in self.tracked:
            return False
        path = path.removeprefix(self._prefix)
        if not self._has_git:
            return any(self._patterns(f, True) for f in folders_of(path)) or self._patterns(
                path, is_folder
            )
        self._checker = checker = self._checker or subprocess.Popen(
            ["git", "check-ignore", "-z", "--stdin", "--no-index", "--verbose", "--non-matching"],
            cwd=self._folder,
            env=os.environ | {"GIT_FLUSH": "1"},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert checker.stdin and checker.stdout
        answer = b""
        with suppress(BrokenPipeError):
            checker.stdin.write(os.fsencode(f"./{path}\0"))
        while answer.count(b"\0") < 4:
            if not (more := checker.stdout.read(1 << 16)):
                raise DdpwError(f"git could not tell whether it ignores {self._folder / path}.")
            answer += more
        rule = answer.split(b"\0")[2]
        return bool(rule) and not rule.startswith(b"!")

    def close(self) -> None:
        if self._checker:
            self._checker.communicate()


def folders_of(path: str) -> list[str]:
    """Return the folders that a relative path lies in, from the top down."""
    parts = path.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]
