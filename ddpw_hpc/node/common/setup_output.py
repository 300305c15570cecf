"""Storing what a job's `setup` printed, with the job's secrets masked."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from ...machine import secrets
from ...spec.errors import PlatformError
from ...store import records
from ...store.folder import Attempt, JobFolder


def store(job: JobFolder, attempt: Attempt) -> int:
    """Mask the output of `setup`, print it, and keep the last command's part as `setup.log`.

    The script in `environment.sh.j2` sends entries on standard input, each ended by a NUL. An entry
    is `said=` and one command's output, or `value=` and a value that a secret's variable has had.
    """
    entries = [entry.partition(b"=") for entry in sys.stdin.buffer.read().split(b"\0")]
    values = [os.fsdecode(value) for kind, _, value in entries if kind == b"value"]
    for name, reference in job.platform.secrets.items():
        with suppress(PlatformError):  # The agent reports a secret that is missing.
            values += secrets.resolve({name: reference}, job.manifest.cwd).values()
    mask = secrets.Mask(values)
    outputs = [
        mask.feed(said + b"\n") + mask.flush() if said else b""
        for kind, _, said in entries
        if kind == b"said"
    ]
    with records.replacing(attempt.setup_log) as file:
        file.writelines(outputs[-1:])
    # The output of a command that failed is shown with the error.
    sys.stdout.buffer.writelines(outputs[:-1] if attempt.setup_line.exists() else outputs)
    sys.stdout.flush()
    return 0
