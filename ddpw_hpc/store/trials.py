"""A sweep's trials in its job folder.

A worker claims try K of trial I by creating `I.K.json` with a hard link, which is atomic on NFS.
A try that fails writes its end into that record. A try that succeeds creates `I.json`, which can
be created only once. A listing of the folder therefore shows which trials are done, and few records
need to be read. An empty `I.K.note` points to those that do: it says that try K has ended without
success, or with a remark.
"""

from __future__ import annotations

import dataclasses
import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import growth, records
from .folder import Attempt, JobFolder, Launch
from .outages import patiently
from .schema import End, Failure, Try

BUCKET = 1000
"""The number of trials in one bucket, which is a subfolder of `trials`."""
_OFFSET = struct.Struct("<Q")


Packed = tuple[dict[str, Any], bytes]
"""A trial's parameters, which are for display, and its pickled arguments."""


def write_arguments(folder: Path, trials: Iterable[Packed]) -> None:
    """Store some trials in the folder of their job, or of their addition to it."""
    with ExitStack() as stack:
        labels, pickles, index = (
            stack.enter_context(records.replacing(folder / name))
            for name in ("parameters.jsonl", "arguments.pkl", "arguments.index")
        )
        index.write(_OFFSET.pack(0))
        for parameters, data in trials:
            labels.write(json.dumps(parameters).encode() + b"\n")
            pickles.write(data)
            index.write(_OFFSET.pack(pickles.tell()))


def read_arguments(job: JobFolder, trial: int) -> bytes:
    folder, position = job.path, trial
    if job.manifest.sweep and trial >= job.manifest.sweep.count:
        added = next(one for one in growth.every_addition(job) if trial in one.trials)
        folder, position = added.path, trial - added.record.first

    def read() -> bytes:
        with (
            open(folder / "arguments.index", "rb") as index,
            open(folder / "arguments.pkl", "rb") as file,
        ):
            index.seek(position * _OFFSET.size)
            (start,), (end,) = _OFFSET.iter_unpack(index.read(2 * _OFFSET.size))
            file.seek(start)
            return file.read(end - start)

    return patiently(read, job.path)


def read_parameters(job: JobFolder) -> list[dict[str, Any]]:
    texts = (
        records.read_bytes(one.path / "parameters.jsonl")
        for one in (job, *growth.every_addition(job))
    )
    return [json.loads(line) for text in texts for line in text.splitlines()]


def count_of(job: JobFolder) -> int:
    """Return how many trials a sweep has by now."""
    return Trials(job, job.current().number).count


class _Listing(NamedTuple):
    complete: set[int]
    latest: dict[int, int]
    """The number of each trial's latest claim."""
    noted: set[tuple[int, int]]
    """The trial and the number of each try that has a note."""


class Trials:
    """A sweep's trials as one launch sees them.

    Any that an earlier launch left undone are due, unless this launch is only for added trials.
    """

    def __init__(self, job: JobFolder, launch: int) -> None:
        self._own = job.launch(launch)
        self._folder, self._launch = job.path / "trials", launch
        self._count: int | None = None
        self._complete_buckets: set[int] = set()
        self._made_buckets: set[Path] = set()

    @property
    def count(self) -> int:
        """The number of trials, as it was when `incomplete` last looked."""
        return self._recount() if self._count is None else self._count

    def is_of(self, launch: Launch) -> bool:
        return launch.number == self._launch

    def _recount(self, *, fresh: bool = False) -> int:
        count = growth.count(self._own, growth.last(self._own, fresh=fresh))
        if count != self._count:
            self._complete_buckets.clear()
        self._count = count
        return count

    def _as_seen(self, trial: int, record: Try | None) -> Try | None:
        """Return an incomplete trial's latest try. One that is not ours to run counts as failed."""
        if not self._launch or trial >= self._own.submission.first_trial:
            return record
        record = record or Try(0, 0, "", self._own.submission.created, alone=False)
        why = Failure("cancelled", "It was left undone when the sweep ended.", record.started)
        end = record.end or End("cancelled", why, record.started)
        return dataclasses.replace(record, launch=self._launch, end=end, final=True)

    def _bucket(self, trial: int) -> Path:
        return self._folder / str(trial // BUCKET)

    def _claim(self, trial: int, number: int) -> Path:
        return self._bucket(trial) / f"{trial}.{number}.json"

    def _success(self, trial: int) -> Path:
        return self._bucket(trial) / f"{trial}.json"

    def stage(self, trial: int, number: int) -> Attempt:
        """Return the folder of one try, which holds its logs, large results and output."""
        return Attempt(self._bucket(trial) / f"{trial}.{number}", number)

    def _note(self, trial: int, number: int) -> Path:
        return self._bucket(trial) / f"{trial}.{number}.note"

    def _list(self, first: int, *, fresh: bool = False) -> _Listing:
        """Return what a listing shows of the bucket that holds trial `first`."""
        found = _Listing(set(), {}, set())
        for name in records.names_in(self._bucket(first), fresh=fresh):
            trial, *rest = name.split(".")
            if trial.isdecimal() and rest == ["json"]:
                found.complete.add(int(trial))
            elif trial.isdecimal() and rest[1:] == ["json"] and rest[0].isdecimal():
                found.latest[int(trial)] = max(int(rest[0]), found.latest.get(int(trial), 0))
            elif trial.isdecimal() and rest[1:] == ["note"] and rest[0].isdecimal():
                found.noted.add((int(trial), int(rest[0])))
        return found

    def _buckets(self) -> Iterator[tuple[int, range]]:
        """Yield the first number of each bucket, and those of its trials that are ours to run."""
        part = self._own.job.manifest.part
        start, stop = (part.first, part.stop) if part else (0, self.count)
        for first in range(start // BUCKET * BUCKET, stop, BUCKET):
            yield first, range(max(first, start), min(first + BUCKET, stop))

    def incomplete(
        self, *, fresh: bool = False, with_running: bool = True
    ) -> Iterator[tuple[int, Try | None]]:
        """Yield each trial that has not succeeded, in order, with its latest try.

        Without `with_running`, the claims that are known to be open are neither read nor yielded.
        """
        # An open claim of an earlier launch is not running, and a listing cannot tell it apart.
        reads_all = with_running or self._launch > 0
        self._recount(fresh=fresh)
        for first, members in self._buckets():
            if first in self._complete_buckets:
                continue
            complete, latest, noted = self._list(first, fresh=fresh)
            if complete.issuperset(members):
                self._complete_buckets.add(first)
            for trial in (trial for trial in members if trial not in complete):
                if trial not in latest:
                    yield trial, self._as_seen(trial, None)
                elif reads_all or (trial, latest[trial]) in noted:
                    record = records.read(self._claim(trial, latest[trial]), Try)
                    if record:  # A claim that has vanished means that the try succeeded.
                        yield trial, self._as_seen(trial, record)

    def due(self) -> Iterator[tuple[int, Try | None]]:
        """Yield each trial that waits for a worker, with its latest try."""
        found = self.incomplete(fresh=True, with_running=False)
        return ((trial, record) for trial, record in found if self.is_due(record))

    def begun_beside(self, trial: int) -> set[int]:
        """Return the trials in the same bucket that have been claimed at least once."""
        listing = self._list(trial)
        return listing.complete | listing.latest.keys()

    def remarks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each trial that has succeeded with remarks, and those remarks."""
        for first, _ in self._buckets():
            complete, _, noted = self._list(first)
            for trial in sorted({trial for trial, _ in noted} & complete):
                if (record := records.read(self._success(trial), Try)) and record.remarks:
                    yield trial, record.remarks

    def last_change(self) -> float:
        """Return when a trial was last claimed or recorded."""
        buckets = (self._folder / name for name in records.names_in(self._folder))
        return max((bucket.stat().st_mtime for bucket in buckets), default=0.0)

    def latest(self, trial: int) -> Try | None:
        """Return the try in which a trial succeeded, or else its latest try, if it has one."""
        if record := records.read(self._success(trial), Try):
            return record
        complete, latest, _ = self._list(trial)
        claim = records.read(self._claim(trial, latest[trial]), Try) if trial in latest else None
        if trial in complete or (trial in latest and claim is None):
            return records.read(self._success(trial), Try)
        return self._as_seen(trial, claim)

    def is_due(self, record: Try | None) -> bool:
        """Whether an incomplete trial, whose latest try is `record`, waits for a worker."""
        return (
            record is None or record.launch < self._launch or bool(record.end and not record.final)
        )

    def has_failed(self, record: Try | None) -> bool:
        return record is not None and record.final and not self.is_due(record)

    def claim(self, trial: int, record: Try) -> bool:
        """Claim a try of a trial. Return False if it is taken, or if the trial has succeeded."""
        path = self._claim(trial, record.number)
        if path.parent not in self._made_buckets:
            records.make_folder(path.parent)
            self._made_buckets.add(path.parent)
        if not records.write_once(path, record):
            return False
        # A first try gives up its claim on success. This name is not looked for before the claim,
        # because the file system might then remember that it was missing.
        if records.read(self._success(trial), Try) is not None:
            with suppress(OSError):
                path.unlink()
            return False
        return True

    def record(self, trial: int, record: Try) -> None:
        """Record how a try ended. `record` is its claim, with the end filled in."""
        claim = self._claim(trial, record.number)
        has_succeeded = record.end and record.end.reason == "completed"
        if record.remarks or not has_succeeded:
            records.mark(self._note(trial, record.number))
        if not has_succeeded:
            records.write(claim, record)
            return
        records.write_once(self._success(trial), dataclasses.replace(record, final=True))
        if record.number == 0:
            with suppress(OSError):
                claim.unlink()
