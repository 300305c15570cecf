"""Where a fit keeps its checkpoints, and where `resume_from` finds those of another."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..node.context import Context
from ..spec.errors import ArgumentTypeError, DdpwError, JobNotFoundError
from ..spec.site import LOCAL

if TYPE_CHECKING:
    from ..control.client import Client
    from ..store.folder import JobFolder

_fits: Counter[tuple[Path, int]] = Counter()


def own_folder(job: Context | None, given: str | None) -> Path | None:
    """Return the folder for this fit's checkpoints, or None outside a job if none is `given`.

    By default each `fit` of a job gets a folder of its own, numbered in the order of the calls, so
    that every attempt finds the same ones.
    """
    if given or not job:
        return Path(given).expanduser() if given else None
    key = (job.checkpoint_dir, job.attempt)
    _fits[key] += 1
    return job.checkpoint_dir / f"fit-{_fits[key] - 1}"


def _numbered(folder: Path, pattern: str) -> list[Path]:
    """Return the folder's entries that match a pattern with a number in it, the highest first."""
    names = os.listdir(folder) if folder.is_dir() else []
    found = [(int(match[1]), name) for name in names if (match := re.fullmatch(pattern, name))]
    return [folder / name for _, name in sorted(found, reverse=True)]


def files_in(folder: Path) -> list[Path]:
    """Return the checkpoints in a folder, newest first."""
    return _numbered(folder, r"step-(\d+)\.pt")


def files_at(where: str) -> list[Path]:
    """Return the checkpoints that `where` names, newest first, or raise if there are none.

    `where` is a file, a folder, or the id of a job in the same job store as this one.
    """
    path, own = Path(where).expanduser(), os.environ.get("DDPW_JOB_DIR")
    if path.is_file():
        return [path]
    folders = [path]
    if own and "/" not in where:  # Hosts that share no files have the folders ID.0, ID.1, ...
        folders += [Path(own).with_name(name) / "checkpoints" for name in (where, f"{where}.0")]
    for folder in folders:
        for inner in (folder, *_numbered(folder, r"fit-(\d+)")):
            if found := files_in(inner):
                return found
    raise DdpwError(
        f"resume_from finds no checkpoint in {where} on {os.uname().nodename}. Give a job that "
        "ran on the same target, or the path of a checkpoint that is there."
    )


def _job_named(key: str, client: Client | None) -> JobFolder | None:
    from ..store.home import Home

    try:
        return (Home(client.home) if client else Home.default()).find(key)
    except JobNotFoundError:
        if "DDPW_JOB_ID" in os.environ:  # The running job's store may not be the default one.
            return None
        raise


def source(resume_from: Any, client: Client | None, target: str | None) -> str | None:
    """Return `resume_from` as the text that `files_at` takes.

    If a job is about to go to `target`, check first that a checkpoint exists, where that can be
    told from here.
    """
    if resume_from is None:
        return None
    if hasattr(resume_from, "_folder"):
        job, where = resume_from._folder, ""
    elif isinstance(resume_from, str | os.PathLike):
        where = os.fspath(resume_from)
        job = None if "/" in where or os.path.exists(where) else _job_named(where, client)
    else:
        raise ArgumentTypeError(
            f"resume_from takes a Job, its id or name, or a path, not {resume_from!r:.100}."
        )
    if job:
        where = job.id if job.manifest.away else str(job.checkpoints)
    is_visible = target == LOCAL or (target and os.path.exists(where))
    # A job that has not ended is not checked, because the new job may be chained after it.
    if is_visible and (not job or job.current().end()):
        files_at(where)
    return where
