"""Where a project begins, and what a snapshot does with each of its files."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

LARGE_FILE = 10 * 10**6
MAX_BYTES = 500 * 10**6
MAX_FILES = 50_000


@dataclass
class Tree:
    """The files of a project, sorted by what a snapshot does with them. Paths start at `root`."""

    root: Path
    files: dict[str, int] = field(default_factory=dict)
    """The files that are copied, each with its size."""
    links: dict[str, str] = field(default_factory=dict)
    """The links that the snapshot has, each with its target. A view adds more of its own."""
    left_out: list[str] = field(default_factory=list)
    """The files that are neither copied nor linked."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each path is copied, linked or left out."""
    folders: set[str] = field(default_factory=set)
    """Which of the linked paths are folders."""
    tracked: dict[str, set[str]] = field(default_factory=dict)
    """The files that git tracks, by the way to their work tree, such as `sub/` or nothing."""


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
