"""Trials' results, read by a process of their own.

Unpickling may import torch or the project's code, which may then print, exit or crash.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..control.reports.json_values import jsonable
from ..control.reports.sweep_table import cell
from ..control.sweep import Sweep
from ..store.folder import JobFolder

_READER = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.read(sys.argv[1])"
_PATIENCE, _TRY_AGAIN = 120.0, 300.0
_MOST_SWEEPS, _MOST_KEYS, _LONGEST = 16, 40, 200


@dataclass(frozen=True)
class Result:
    """A trial's value or the problem with loading it, and the time at which it was read."""

    value: Any
    problem: str | None
    time: float


class Results:
    """A cache of trials' results. Each is read once, since a completed trial never changes."""

    def __init__(self) -> None:
        self._known: dict[JobFolder, dict[int, Result]] = {}

    def of(self, job: JobFolder) -> dict[int, Result]:
        """Return the results of a sweep that have been read so far, by trial."""
        return self._known.get(job, {})

    def load(self, job: JobFolder, completed: Iterable[int]) -> None:
        """Read the missing results of these trials, and those that failed to load a while ago."""
        known = self._known[job] = self._known.pop(job, {})
        for old in list(self._known)[:-_MOST_SWEEPS]:
            self._known.pop(old, None)
        recent = time.monotonic() - _TRY_AGAIN
        settled = {i for i, result in known.items() if not result.problem or result.time > recent}
        if not (wanted := [index for index in completed if index not in settled]):
            return
        lines, why = _run(job, wanted)
        for index, line in zip(wanted, lines, strict=False):
            value, problem = json.loads(line)
            known[index] = Result(value, problem, time.monotonic())
        # Blame the first trial that has no line. The later ones are read by the next call.
        for index in wanted[len(lines) :][:1]:
            known[index] = Result(None, f"Loading its result {why}.", time.monotonic())


def _run(job: JobFolder, wanted: list[int]) -> tuple[list[bytes], str]:
    """Run the reader process, and return its lines and the reason why any may be missing.

    There is one line for each trial, as far as the reader got.
    """
    try:
        done = subprocess.run(
            [sys.executable, "-c", _READER, job.path, *sys.path],
            input=json.dumps(wanted).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_PATIENCE,
            start_new_session=True,  # Without a terminal, SSH does not prompt.
        )
        output, why = done.stdout, f"ended Python, with exit code {done.returncode}"
    except subprocess.TimeoutExpired as error:
        output, why = error.stdout or b"", "took too long"
    return output.split(b"\n")[:-1], why


def _short(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    return text if len(text := cell(value)) <= _LONGEST else f"{text[:_LONGEST]}..."


def read(folder: str) -> None:
    """Print a line of JSON for each trial that standard input lists. The reader process runs it."""
    wanted, sweep = json.load(sys.stdin), Sweep(JobFolder(Path(folder)))
    with open(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)
        for index in wanted:
            value, problem = None, None
            try:
                value = jsonable(sweep[index].result())
            except Exception as error:
                problem = str(error)
            if isinstance(value, dict):
                value = {k: _short(v) for k, v in itertools.islice(value.items(), _MOST_KEYS)}
            else:
                value = _short(value)
            print(json.dumps([value, problem]), file=answers)
