"""The records of what a job ran: where its code came from, and the software that ran it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import records
from .folder import JobFolder, Launch

ORIGIN = "origin.json"
SOFTWARE = "software.json"
COPIES = "uncommitted"
"""The folder in which a job without a snapshot keeps the files that differ from its commit."""


@dataclass(frozen=True)
class Origin:
    """`origin.json`: how a job was submitted, and how its code differed from its commit.

    Paths start at the root of the project. It never leaves the machine that submitted the job.
    """

    command: list[str]
    """The caller's command line, with secrets masked."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """A function's arguments by name, shortened, and with secrets masked."""
    repository: str | None = None
    """The top of the git work tree, or None if the project is in none."""
    prefix: str = ""
    """The way from there to the root of the project, with a slash at its end."""
    no_commit: str = ""
    """Why there is no commit, if there is none."""
    changed: list[str] = field(default_factory=list)
    """The files that were edited or new, except ignored ones."""
    deleted: list[str] = field(default_factory=list)
    private: dict[str, str] = field(default_factory=dict)
    """The files whose content is never shown, each with the reason."""


@dataclass(frozen=True)
class Software:
    """`software.json`: the Python that ran a launch's task, and the versions of its libraries."""

    python: str
    executable: str
    libraries: dict[str, str]
    is_certain: bool = True
    """False for a command such as a shell script, which may have started another Python."""


def code_folder(job: JobFolder) -> Path:
    return job.path / job.manifest.code_folder


def origin_of(job: JobFolder) -> Origin | None:
    """Return the Origin of a job's present code. An older job, or one from SSH, has none."""
    return records.read(code_folder(job) / ORIGIN, Origin)


def software_of(launch: Launch) -> Software | None:
    return launch.read(SOFTWARE, Software)
