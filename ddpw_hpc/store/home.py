"""`$DDPW_HOME`: creating jobs in it, and finding them again."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..spec.errors import JobNotFoundError, PlatformError, StoreError, did_you_mean
from ..spec.site import Site
from . import records
from .folder import JobFolder
from .order import newest_first
from .outages import OutageError, patiently

# Ids start with a letter, so that none can be taken for a Slurm id.
_LETTERS = "abcdefghjkmnpqrstuvwxyz"
_ALPHABET = _LETTERS + "23456789"


@dataclass(frozen=True)
class Home:
    """A job store: `$DDPW_HOME`, or a target's `job_root`."""

    path: Path

    @staticmethod
    def default() -> Home:
        return Home(Path(os.environ.get("DDPW_HOME") or "~/.ddpw").expanduser().resolve())

    def area(self, name: str) -> Path:
        """Return a subfolder, which is created if it is missing.

        Only its owner can enter it, because jobs hold pickles, and loading one runs code.
        """
        path = self.path / name
        with records.writing(path):
            patiently(lambda: self.path.mkdir(mode=0o700, parents=True, exist_ok=True), path)
            patiently(lambda: path.mkdir(mode=0o700, exist_ok=True), path)
        return path

    def job(self, job_id: str) -> JobFolder:
        """Return a job's folder, following the link to one that is kept under a `job_root`."""
        path = self.path / "jobs" / job_id
        return JobFolder(patiently(lambda: path.readlink() if path.is_symlink() else path, path))

    def new_job(self, job_id: str | None = None, *, listed_in: Home | None = None) -> JobFolder:
        """Create an empty folder, which counts as a job once it has a manifest and a launch.

        If this store is not `listed_in`, which is the default home unless given, that home gets a
        link to the folder.
        """
        first, *rest = os.urandom(10)
        tail = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in rest)
        path = self.area("jobs") / (job_id or _LETTERS[first % len(_LETTERS)] + tail)
        with records.writing(path):
            patiently(lambda: path.mkdir(mode=0o700), path)
            if self != (index := listed_in or Home.default()):
                (index.area("jobs") / path.name).symlink_to(path)
        return JobFolder(path)

    def folders(self) -> list[JobFolder]:
        """Return every job's folder, whether or not its submission got as far as a launch."""
        names = records.names_in(self.path / "jobs")
        return [self.job(name) for name in names if not name.startswith(".")]

    def jobs(self) -> Iterator[JobFolder]:
        """Yield the jobs that have a launch, newest first."""
        for job in map(self.job, newest_first(self.path)):
            if job.launches():
                yield job

    def find(self, key: str) -> JobFolder:
        """Return the job that `key` names, or raise JobNotFoundError.

        An exact id wins, then the newest job with that Slurm id or name, then the only job whose id
        starts with `key`.
        """
        if key.isalnum() and self.job(key).launches():
            return self.job(key)
        known, prefixed = [], []
        for job in self.jobs():
            try:
                handles = [launch.handle() for launch in job.launches()] if key.isdecimal() else []
                if any(h and h.slurm_id == key for h in handles) or job.manifest.name == key:
                    return job
                known += [job.manifest.name, job.id]
            except OutageError:  # Going on could find an older job of the same name.
                raise
            except StoreError:  # A damaged job must not hide the others.
                pass
            if key and job.id.startswith(key):
                prefixed.append(job)
        if len(prefixed) == 1:
            return prefixed[0]
        if prefixed:
            ids = ", ".join(job.id for job in prefixed[:5])
            raise JobNotFoundError(f"{key!r} starts {len(prefixed)} ids ({ids}). Give more of it.")
        raise JobNotFoundError(
            f"No job in {self.path} has the id, name or Slurm id {key!r}."
            + (did_you_mean(key, known) or " `ddpw ls` lists them.")
        )


def set_aside(folder: Path) -> Path:
    """Hide a job, a launch or a snapshot from all readers at once, and return where it is now."""
    hidden = records.temporary_name(folder)
    try:
        patiently(lambda: folder.rename(hidden), folder)
    except OSError:  # A full disk may have no room even for a new name.
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.islink(link := Home.default().path / "jobs" / folder.name):
        link.unlink(missing_ok=True)
    return hidden


def erase(hidden: Path) -> None:
    """Delete a folder that has been set aside, or as much of it as can be deleted."""
    try:
        patiently(lambda: shutil.rmtree(hidden), hidden)
    except OSError:
        shutil.rmtree(hidden, ignore_errors=True)


def remove(folder: Path) -> None:
    """Delete a job, a launch or a snapshot, so that no reader sees half of it."""
    erase(set_aside(folder))


def store_for(site: Site) -> Home:
    """Return the job store of a target: its `job_root`, or else the home."""
    if site.job_root is None:
        return Home.default()
    path = os.path.expanduser(os.path.expandvars(site.job_root))
    if unset := re.search(r"\$\{?(\w+)", path):
        raise PlatformError(f"job_root is {site.job_root!r}, and ${unset[1]} is not set here.")
    if not os.path.isabs(path):
        raise PlatformError(
            f"job_root must be an absolute path, and {site.job_root!r} gives {path!r}."
        )
    return Home(Path(path).resolve())
