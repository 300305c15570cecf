"""A sweep's trials in its job folder.

A worker claims try K of trial I by creating `I.K.json` with a hard link, which is atomic on NFS.
A try that fails writes its end into that record. A try that succeeds creates `I.json`, which can
be created only once, and removes its claim. A listing of the folder therefore shows which trials
are done, and few records need to be read.
"""

from __future__ import annotations

import dataclasses
import json
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from . import records
from .folder import Attempt, JobFolder
from .schema import Try

BUCKET = 1000
"""The number of trials in one bucket, which is a subfolder of `trials`."""
_OFFSET = struct.Struct("<Q")


def write_arguments(job: JobFolder, trials: Iterable[tuple[dict[str, Any], bytes]]) -> None:
    """Store each trial's parameters, which are for display, and its pickled arguments."""
    with ExitStack() as stack:
        labels, pickles, index = (
            stack.enter_context(records.replacing(job.path / name))
            for name in ("parameters.jsonl", "arguments.pkl", "arguments.index")
        )
        index.write(_OFFSET.pack(0))
        for parameters, data in trials:
            labels.write(json.dumps(parameters).encode() + b"\n")
            pickles.write(data)
            index.write(_OFFSET.pack(pickles.tell()))


def read_arguments(job: JobFolder, trial: int) -> bytes:
    with (
        open(job.path / "arguments.index", "rb") as index,
        open(job.path / "arguments.pkl", "rb") as file,
    ):
        index.seek(trial * _OFFSET.size)
        (start,), (end,) = _OFFSET.iter_unpack(index.read(2 * _OFFSET.size))
        file.seek(start)
        return file.read(end - start)


def read_parameters(job: JobFolder) -> list[dict[str, Any]]:
    with open(job.path / "parameters.jsonl", "rb") as file:
        return [json.loads(line) for line in file]


class Trials:
    """A sweep's trials as one launch sees them. Any that an earlier launch left undone are due."""

    def __init__(self, job: JobFolder, launch: int) -> None:
        self.count = job.manifest.sweep.count if job.manifest.sweep else 0
        part = job.manifest.part
        self._share = range(part.first, part.stop) if part else range(self.count)
        self._folder, self._launch = job.path / "trials", launch
        self._complete_buckets: set[int] = set()

    def _bucket(self, trial: int) -> Path:
        return self._folder / str(trial // BUCKET)

    def _claim(self, trial: int, number: int) -> Path:
        return self._bucket(trial) / f"{trial}.{number}.json"

    def _success(self, trial: int) -> Path:
        return self._bucket(trial) / f"{trial}.json"

    def stage(self, trial: int, number: int) -> Attempt:
        """Return the folder of one try, which holds its logs, large results and output."""
        return Attempt(self._bucket(trial) / f"{trial}.{number}", number)

    def _list(self, first: int) -> tuple[set[int], dict[int, int]]:
        """Return, for the bucket of `first`, the complete trials and the others' latest tries."""
        complete: set[int] = set()
        latest: dict[int, int] = {}
        for name in records.names_in(self._bucket(first)):
            trial, *rest = name.split(".")
            if trial.isdecimal() and rest == ["json"]:
                complete.add(int(trial))
            elif trial.isdecimal() and rest[1:] == ["json"] and rest[0].isdecimal():
                latest[int(trial)] = max(int(rest[0]), latest.get(int(trial), 0))
        return complete, latest

    def incomplete(self) -> Iterator[tuple[int, Try | None]]:
        """Yield each trial that has not succeeded, in order, with its latest try."""
        for first in range(self._share.start // BUCKET * BUCKET, self._share.stop, BUCKET):
            if first in self._complete_buckets:
                continue
            complete, latest = self._list(first)
            members = range(max(first, self._share.start), min(first + BUCKET, self._share.stop))
            if len(complete) == len(members):
                self._complete_buckets.add(first)
            for trial in (trial for trial in members if trial not in complete):
                claim = self._claim(trial, latest[trial]) if trial in latest else None
                record = records.read(claim, Try) if claim else None
                if record or not claim:  # A claim that vanished means that the try succeeded.
                    yield trial, record

    def last_change(self) -> float:
        """Return when a trial was last claimed or recorded."""
        buckets = (self._folder / name for name in records.names_in(self._folder))
        return max((bucket.stat().st_mtime for bucket in buckets), default=0.0)

    def latest(self, trial: int) -> Try | None:
        """Return the try in which a trial succeeded, or else its latest try, if it has one."""
        if record := records.read(self._success(trial), Try):
            return record
        complete, latest = self._list(trial)
        claim = records.read(self._claim(trial, latest[trial]), Try) if trial in latest else None
        if trial in complete or (trial in latest and claim is None):
            return records.read(self._success(trial), Try)
        return claim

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
        if os.path.exists(self._success(trial)) or os.path.exists(path):
            return False
        with records.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        if not records.write_once(path, record):
            return False
        if os.path.exists(self._success(trial)):  # The trial succeeded after the check above.
            path.unlink()
            return False
        return True

    def record(self, trial: int, record: Try) -> None:
        """Record how a try ended. `record` is its claim, with the end filled in."""
        claim = self._claim(trial, record.number)
        if record.end and record.end.reason == "completed":
            records.write_once(self._success(trial), dataclasses.replace(record, final=True))
            with suppress(OSError):
                claim.unlink()
        else:
            records.write(claim, record)
