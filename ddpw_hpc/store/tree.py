"""Deciding which of a project's files a snapshot copies, links or leaves out."""

from __future__ import annotations

import os
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..spec.errors import DdpwError
from .text import decode

LARGE_FILE = 10 * 10**6
MAX_BYTES = 500 * 10**6
MAX_FILES = 50_000

_DATA_FOLDERS = {"data", "dataset", "datasets", "checkpoints", "outputs", "runs", "logs", "wandb"}
_NEVER = {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", ".ddpw"}
_CACHES = {".mypy_cache", ".ruff_cache", ".pytest_cache", ".hypothesis"}
_IMPORTABLE = (".py", ".so", ".pyd", ".dylib")

Ignores = Callable[[str, bool], bool]


@dataclass
class Tree:
    """The files of a project, sorted by what a snapshot does with them. Paths start at `root`."""

    root: Path
    files: dict[str, int] = field(default_factory=dict)
    """The files that are copied, each with its size."""
    links: dict[str, str] = field(default_factory=dict)
    """The paths that are linked, each with the link's target."""
    left_out: list[str] = field(default_factory=list)
    """The files that are neither copied nor linked."""


def is_catch_all(folder: Path) -> bool:
    """Whether a folder holds unrelated things, so that it is nobody's project."""
    home = Path.home().resolve()
    shared = (Path(name).resolve() for name in ("/tmp", "/var/tmp"))
    return folder == home or folder in home.parents or folder in shared


def project_root(folder: Path) -> Path:
    """Return the root of the project that `folder` belongs to.

    That is the git work tree around it. Without one it is the folder itself, or, for a folder in a
    package, the one above the package.
    """
    for parent in (folder, *folder.parents):
        if (parent / ".git").exists():
            if parent == Path.home().resolve():  # A repository of dotfiles is not a project.
                break
            return parent
    while (folder / "__init__.py").exists() and folder.parent != folder:
        folder = folder.parent
    return folder


def select(
    root: Path, needed: Iterable[Path], avoid: Iterable[Path], *, reads_dotenv: bool
) -> Tree:
    """Return what a snapshot of the project at `root` copies, links and leaves out.

    Files in `needed` are copied even if they are ignored. Paths in `avoid` are skipped.
    """
    walk = _Walk(root, needed, avoid, reads_dotenv)
    walk.visit("", _git_ignores(root, ""), sparse=is_catch_all(root) and not _is_repository(root))
    walk.check_size()
    return walk.tree


def _is_repository(root: Path) -> bool:
    return (root / ".git").exists() and root != Path.home().resolve()


def _patterns(file: Path, prefix: str = "") -> Ignores:
    if not file.is_file():
        return lambda path, is_folder: False
    import pathspec

    try:
        spec = pathspec.GitIgnoreSpec.from_lines(decode(file.read_bytes()).splitlines())
    except ValueError as error:
        raise DdpwError(f"Cannot read {file}: {error}") from None
    return lambda path, is_folder: spec.match_file(path.removeprefix(prefix) + "/" * is_folder)


def _git_ignores(folder: Path, prefix: str) -> Ignores:
    """Return a test of whether git ignores a path.

    Git itself is asked, because it knows about nested, global and overridden rules. If that fails,
    the folder's `.gitignore` is read.
    """
    command = [
        "git",
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ]
    if _is_repository(folder):
        try:
            listing = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            pass
        else:
            ignored = {prefix + os.fsdecode(name).rstrip("/") for name in listing.split(b"\0")}
            return lambda path, is_folder: path in ignored
    return _patterns(folder / ".gitignore", prefix)


class _Walk:
    """A walk over a project that fills in a Tree."""

    def __init__(
        self, root: Path, needed: Iterable[Path], avoid: Iterable[Path], reads_dotenv: bool
    ) -> None:
        self.tree = Tree(root)
        self.avoid = set(map(str, avoid))
        self.reads_dotenv = reads_dotenv
        self.unwanted = _patterns(root / ".ddpwignore")
        inside = [path.relative_to(root) for path in needed if path.is_relative_to(root)]
        self.needed = {str(part) for path in inside for part in (path, *path.parents)}

    def visit(self, prefix: str, git_ignores: Ignores, sparse: bool) -> None:
        """Add a folder's entries to the tree.

        In a `sparse` folder only Python files and needed files are copied, and the rest is linked.
        """
        if len(self.tree.files) > 4 * MAX_FILES:  # That is enough for `check_size` to report.
            return
        try:
            entries = sorted(os.scandir(self.tree.root / prefix), key=lambda entry: entry.name)
        except (PermissionError, FileNotFoundError):
            return
        for entry in entries:
            path = prefix + entry.name
            if entry.name in _NEVER or entry.name in _CACHES or entry.path in self.avoid:
                continue
            if sparse and entry.name.startswith(".") and path not in self.needed:
                continue
            try:
                if entry.is_dir(follow_symlinks=False):
                    self._folder(entry, path, git_ignores, sparse)
                else:
                    self._file(entry, path, git_ignores, sparse)
            except (PermissionError, FileNotFoundError):  # Someone else's, or gone since listing.
                continue

    def _folder(self, entry: os.DirEntry[str], path: str, ignores: Ignores, sparse: bool) -> None:
        folder = Path(entry.path)
        is_data = entry.name.lower() in _DATA_FOLDERS and not (folder / "__init__.py").exists()
        is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
        apart = sparse or is_environment or ignores(path, True) or self.unwanted(path, True)
        if path not in self.needed and (apart or (is_data and not any(folder.glob("*.py")))):
            self.tree.links[path] = entry.path
            return
        if (folder / ".git").exists():
            ignores = _git_ignores(folder, f"{path}/")
        self.visit(f"{path}/", ignores, sparse=apart or is_data)

    def _file(self, entry: os.DirEntry[str], path: str, ignores: Ignores, sparse: bool) -> None:
        is_link = entry.is_symlink()
        if not is_link and not entry.is_file():
            return
        if entry.name == ".env":  # It holds secrets, so it is never copied.
            if self.reads_dotenv:
                self.tree.links[path] = entry.path
            else:
                self.tree.left_out.append(path)
            return
        size = entry.stat(follow_symlinks=False).st_size
        if path not in self.needed:
            unwanted = self.unwanted(path, False)
            if unwanted or ignores(path, False):
                # Built extensions and generated modules are ignored by git, yet imported.
                built = not unwanted and entry.name.endswith(_IMPORTABLE)
                if built or size > LARGE_FILE or entry.is_dir():
                    self.tree.links[path] = entry.path
                else:
                    self.tree.left_out.append(path)
                return
        if is_link:
            self.tree.links[path] = self._link_target(entry.path)
        elif size > LARGE_FILE or (sparse and path not in self.needed and path[-3:] != ".py"):
            self.tree.links[path] = entry.path
        elif os.access(entry.path, os.R_OK):
            self.tree.files[path] = size

    def _link_target(self, link: str) -> str:
        """Return a link's target. One in the project is relative, so it stays in the snapshot."""
        target = os.path.realpath(link)
        inside = Path(target).is_relative_to(self.tree.root)
        return os.path.relpath(target, os.path.dirname(link)) if inside else target

    def check_size(self) -> None:
        files = self.tree.files
        total, count = sum(files.values()), len(files) + len(self.tree.links)
        if total <= MAX_BYTES and count <= MAX_FILES:
            return
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for path in (*files, *self.tree.links):
            folder = path.split("/")[0] + "/" if "/" in path else "./"
            sizes[folder] += files.get(path, 0)
            counts[folder] += 1
        largest = (sizes if total > MAX_BYTES else counts).most_common(5)
        rows = "".join(
            f"\n  {f}  {sizes[f] / 1e6:,.0f} MB, {counts[f]:,} files" for f, _ in largest
        )
        raise DdpwError(
            f"{self.tree.root} is too large to snapshot: at least {total / 1e6:,.0f} MB in "
            f"{count:,} files, and the limits are {MAX_BYTES // 10**6} MB and {MAX_FILES:,} files. "
            f"Its largest folders:{rows}\n"
            "List those that are not code in .ddpwignore, or run in place with source=False."
        )
