"""The real Apptainer, MPICH and mpi4py, which `slurm-lab` gets from conda-forge."""

import functools
import subprocess
from pathlib import Path

import pytest

from .lab import SCRIPT


@functools.cache
def _installation():
    return subprocess.run([SCRIPT, "install", "tools"], capture_output=True, text=True)


def installed():
    """Return the folder that has their `bin` and `lib`. Skip the test if there can be none."""
    done = _installation()
    if done.returncode:
        pytest.skip(f"this machine cannot get Apptainer and MPICH: {done.stderr[-300:].strip()}")
    return Path(done.stdout.strip())
