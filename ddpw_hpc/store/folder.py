"""Every path in a job folder. docs/architecture.md describes the format."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..spec.errors import StoreError
from ..spec.kinds import Kind, kind_of
from ..spec.platform import Platform
from . import records
from .manifests import InForce, interpreting, with_fields
from .outages import patiently
from .record_folder import Folder as Folder
from .record_folder import numbered as numbered
from .schema import (
    Arrival,
    Begin,
    Count,
    Done,
    Failure,
    Findings,
    Handle,
    Held,
    Manifest,
    Place,
    Places,
    Retired,
    Submission,
    Usage,
)

RUNTIME_ENTRY = "ddpw_node.py"
"""The file in a job's runtime that a node's interpreter runs."""
JOURNAL = "trials/optuna.journal"
"""The file in a search's folder that holds its study."""
PACKAGE = Path(__file__).parent.parent
"""The folder of the copy of ddpw_hpc that this process runs."""
OWN_FRAMES = (f"{PACKAGE}/", "<frozen ")
"""The file name prefixes of the frames that tracebacks omit: ours and the import system's."""


class LaunchExistsError(StoreError):
    """Another caller has added the same launch first."""


@dataclass(frozen=True)
class Attempt(Folder):
    """The folder of one start of all ranks. Nothing in it is shared with another attempt."""

    number: int

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def setup_line(self) -> Path:
        """The file that holds the `setup` command that is running, or that failed."""
        return self.path / "setup.line"

    @property
    def setup_log(self) -> Path:
        return self.path / "setup.log"

    def log(self, rank: int) -> Path:
        return self.path / f"rank-{rank}.log"

    def logged_ranks(self) -> list[int]:
        return numbered(self.names(), "rank", ".log")

    def result(self, rank: int) -> Path:
        """Return the path of a rank's result. See `Manifest.stores_none` for when there is none."""
        return self.path / f"result-{rank}.pkl"

    def begin(self) -> Begin | None:
        return self.read("begin.json", Begin)

    def interruption(self) -> Failure | None:
        """Return what interrupted the attempt, such as Slurm's reason for signalling the job."""
        return self.read("interruption.json", Failure)

    def findings(self) -> Findings | None:
        return self.read("search.json", Findings)

    def arrivals(self) -> dict[int, Arrival]:
        return self.by_node("node", Arrival)

    def done(self) -> dict[int, Done]:
        return self.by_node("done", Done)

    def usage(self) -> dict[int, Usage]:
        return self.by_node("usage", Usage)

    def write(self, name: str, record: object) -> None:
        records.write(self.path / f"{name}.json", record)

    def mark(self, name: str) -> None:
        records.mark(self.path / name)


@dataclass(frozen=True)
class Run(Folder):
    """The folder of a series of attempts that has one end: a launch, or a sweep's worker."""

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.path / f"attempt-{number}", number)

    def attempts(self) -> list[Attempt]:
        return [self.attempt(number) for number in numbered(self.names(), "attempt")]

    def last_attempt(self) -> Attempt | None:
        return next(reversed(self.attempts()), None)

    @property
    def log(self) -> Path:
        """The output of the batch script or the local supervisor, as opposed to the ranks'."""
        return self.path / "batch.log"

    def log_text(self, offset: int = 0) -> str:
        """Return at most the last 64 KiB of the run's log, and nothing from before `offset`."""

        def tail() -> bytes:
            with open(self.log, "rb") as file:
                file.seek(max(offset, file.seek(0, 2) - 65536))
                return file.read()

        try:
            return patiently(tail, self.log).decode(errors="replace")
        except OSError:
            return ""

    def log_size(self) -> int:
        try:
            return patiently(self.log.stat, self.log).st_size
        except FileNotFoundError:
            return 0


@dataclass(frozen=True)
class Worker(Run):
    """One of a sweep's workers. Each of its attempts is an allocation."""

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")  # Slurm opens it before the worker has a folder.


@dataclass(frozen=True)
class Batch(Folder):
    """The folder of something that is handed to a target: a launch, or more workers for one."""

    @property
    def script(self) -> Path:
        return self.path / "batch.sh"

    def handle(self) -> Handle | None:
        return self.read("handle.json", Handle)

    def adopt(self, handle: Handle) -> Handle:
        """Record the handle, unless one is recorded already, and return the one that stands."""
        return self.first("handle.json", handle)


@dataclass(frozen=True)
class Launch(Run, Batch):
    """One submission to a target. `ddpw retry` adds another to the same job."""

    job: JobFolder
    number: int

    @property
    def held(self) -> Path:
        """The folder of the records of how long keep-alive held GPUs."""
        return self.path / "held"

    def retirement(self, place: Place) -> Path:
        return self.path / f"retired-{place.part.index if place.part else 0}.json"

    def retired(self, place: Place) -> Retired | None:
        """Return the record that the rented box at `place` has been released, if it has."""
        return self.read(self.retirement(place).name, Retired) if self.job.kind.rented else None

    def holds(self) -> list[Held]:
        names = (name for name in records.names_in(self.held) if name.endswith(".json"))
        return [record for name in names if (record := records.read(self.held / name, Held))]

    @cached_property
    def submission(self) -> Submission:
        record = self.read("submission.json", Submission)
        if record is None:
            raise StoreError(f"The job folder {self.path} is damaged: submission.json is missing.")
        return record

    @property
    def manifest(self) -> Manifest:
        """The manifest that this launch runs under, whatever later ones have changed."""
        return (self.number and self.submission.manifest) or self.job.original

    def worker(self, number: int | str) -> Worker:
        return Worker(self.path / f"worker-{number}")

    def workers(self) -> list[Worker]:
        return [self.worker(number) for number in numbered(self.names(), "worker")]

    def latest_attempts(self) -> list[Attempt]:
        """Return the job's latest attempt, or that of each of a sweep's workers."""
        return list(self.each_latest_attempt())[::-1]

    def each_latest_attempt(self) -> Iterator[Attempt]:
        """Yield the latest attempts, last worker first, and list no folder before it is needed."""
        own = self if "_names" in vars(self) else self.listed()
        runs = reversed([own, *own.workers()])
        return (attempt for run in runs if (attempt := run.last_attempt()))

    def size(self) -> int:
        """Return how many workers a sweep's launch has started with."""
        record = self.read("size.json", Count)
        return record.count if record else 1

    def set_size(self, workers: int) -> None:
        records.write(self.path / "size.json", Count(workers))


@dataclass(frozen=True)
class JobFolder(Folder):
    """The folder of one job, with its manifest and its launches."""

    @property
    def id(self) -> str:
        """The job's id, which is the folder's name without any `.N`.

        Hosts may share a home, so each host's part of a job has a folder named `ID.N`.
        """
        return self.path.name.partition(".")[0]

    @property
    def record(self) -> Path:
        """The file that holds the manifest of the first launch."""
        return self.path / "job.json"

    @property
    def payload(self) -> Path:
        return self.path / "payload.pkl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def git(self) -> Path:
        """The small repository that stands for `.git` in the job's view."""
        return self.path / "git"

    @property
    def work(self) -> Path:
        """The job's own copy of the snapshot, where it has one."""
        return self.path / self.manifest.code_folder / "work"

    @property
    def frozen_mark(self) -> Path:
        """A file whose date says when the code was frozen, by the file server's clock."""
        folder = self.manifest.code_folder
        return self.path / folder / "frozen" if folder else self.record

    @property
    def _in_force(self) -> InForce:
        if "_known" not in vars(self):
            self.launches()
        known: InForce = vars(self)["_known"]
        return known

    @property
    def original(self) -> Manifest:
        """The manifest as it was submitted."""
        return self._in_force.original

    @property
    def manifest(self) -> Manifest:
        """The manifest of the latest launch that this object has seen."""
        return self._in_force.manifest

    @property
    def platform(self) -> Platform:
        return self._in_force.platform

    def under(self, manifest: Manifest) -> JobFolder:
        """Return this job as it is under another manifest."""
        return _pinned(InForce(self.path, 0, is_pinned=True, given=manifest))

    @cached_property
    def kind(self) -> Kind:
        """The kind of the target that the job was submitted to."""
        with interpreting(self.path):
            return kind_of(self.platform.target, self.manifest.site)

    def places(self) -> list[Place]:
        """Return the places of a job that is away. There are none until a target takes it."""
        record = self.read("places.json", Places)
        if not record or not self.manifest.changed or self.kind.rented:
            return record.places if record else []  # Each launch rents places of its own.
        own, names = self.manifest.platform, self.manifest.changed
        return [
            dataclasses.replace(place, platform=with_fields(place.platform, own, names))
            for place in record.places
        ]

    @property
    def where(self) -> str:
        """The name of the job's target, or the names of all of them, joined by commas."""
        return ", ".join(place.target for place in self.places()) or self.platform.target

    def settle_in(self, places: list[Place]) -> None:
        """Record where a job that is away runs, unless that is recorded already."""
        records.write_once(self.path / "places.json", Places(places), durable=True)

    def launch(self, number: int) -> Launch:
        return Launch(self.path / f"launch-{number}", self, number)

    def launches(self) -> list[Launch]:
        return self._launches_among(self.names())

    def fresh_launches(self) -> list[Launch]:
        """Return the launches, including one that another host has added a moment ago."""
        return self._launches_among(self.names(fresh=True))

    def _launches_among(self, names: list[str]) -> list[Launch]:
        numbers = numbered(names, "launch")
        self._note_latest(max(numbers, default=0))
        return [self.launch(number) for number in numbers]

    def _note_latest(self, number: int) -> None:
        known: InForce | None = vars(self).get("_known")
        if known is None or (known.launch != number and not known.is_pinned):
            vars(self)["_known"] = InForce(self.path, number)

    def current(self) -> Launch:
        """Return the latest launch."""
        launches = self.launches()
        if not launches:
            raise StoreError(f"The job folder {self.path} is damaged or was removed.")
        return launches[-1]

    def attempts(self) -> list[Attempt]:
        return [attempt for launch in self.launches() for attempt in launch.attempts()]

    def has_begun(self) -> bool:
        """Whether any launch got as far as an attempt, and so was past the jobs in `after`."""
        return any(next(launch.each_latest_attempt(), None) for launch in self.launches())

    def add_launch(self, number: int, submission: Submission) -> Launch:
        """Create a launch atomically. Raise LaunchExistsError if another caller has its number.

        Unless it brings a manifest of its own, it keeps the changes of the launch before it.
        """
        launch = self.launch(number)
        before = self.launch(number - 1).read("submission.json", Submission) if number else None
        if before and not submission.manifest:
            submission = dataclasses.replace(submission, manifest=before.manifest)
        if not self.add_folder(launch.path.name, lambda _: None, "submission.json", submission):
            raise LaunchExistsError(f"Job {self.id} has been retried already, by another caller.")
        self._note_latest(number)
        return launch


def _pinned(known: InForce) -> JobFolder:
    job = JobFolder(known.path)
    vars(job)["_known"] = known
    return job


def launch_at(path: str | Path) -> Launch:
    """Return the launch at `path`. Its job keeps that launch's manifest, even after a retry."""
    path = Path(path)
    number = int(path.name.removeprefix("launch-"))
    return _pinned(InForce(path.parent, number, is_pinned=True)).launch(number)
