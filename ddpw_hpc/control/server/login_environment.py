"""Giving the far end the environment of a login shell, which a command over SSH lacks."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...spec.site import Site
from ...store.folder import JobFolder
from ...store.home import Home, store_for

_MARK = b"\0ddpw-environment\0"
_DUMP = (
    "import os, sys; sys.stdout.buffer.write("
    f"{_MARK!r} + b'\\0'.join(map(b'='.join, os.environb.items())) + {_MARK!r})"
)


@functools.cache
def _log_in() -> None:
    """Copy a login shell's variables, except DDPW_HOME, into this process.

    Sites put Slurm on the PATH, and set $SCRATCH, in files that only a login shell reads.
    """
    command = ["bash", "-lc", 'exec "$0" -I -S -c "$1"', sys.executable, _DUMP]
    with suppress(OSError, subprocess.TimeoutExpired, IndexError):
        said = subprocess.run(command, capture_output=True, timeout=60).stdout
        for entry in said.split(_MARK)[1].split(b"\0"):
            name, _, value = entry.partition(b"=")
            if name != b"DDPW_HOME":
                os.environb[name] = value


def has_slurm() -> bool:
    """Whether sbatch is on the PATH, after loading a login shell's variables if it was not."""
    if not shutil.which("sbatch"):
        _log_in()
    return bool(shutil.which("sbatch"))


def store(root: str | None) -> Home:
    """Return the job store for a `job_root`, loading a login shell's variables if it needs them."""
    if root and "$" in os.path.expandvars(root):
        _log_in()
    return store_for(Site(job_root=root))


def folder(job: Mapping[str, Any]) -> JobFolder:
    return store(job["root"]).job(job["name"])


@contextmanager
def with_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within the block, which is how a job inherits its secrets."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})
