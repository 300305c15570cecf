"""What Ray needs on a node: its package, and a private folder for sockets, logs and objects."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

from ...store import records
from ...store.folder import Attempt

# A socket's path holds 103 bytes on macOS and 107 on Linux. Below this parent, our folders
# take 25 of them and Ray's names take 64.
_LONGEST_PARENT = 14


def _parent() -> Path:
    for name in ("RAY_TMPDIR", "TMPDIR"):
        folder = os.environ.get(name, "")
        if os.path.isabs(folder) and len(os.fsencode(folder)) <= _LONGEST_PARENT:
            return Path(folder)
    return Path("/tmp")


def _prefix(attempt: Attempt, node: int) -> str:
    return f"ddpw-{hashlib.sha256(os.fsencode(f'{attempt.path} {node}')).hexdigest()[:8]}-"


def create(attempt: Attempt, node: int) -> Path:
    """Create a private folder, and return a path inside it for Ray to use.

    Ray makes the folder that it is given accessible to everyone, so it must not get ours.
    """
    with records.writing(_parent()):
        return Path(tempfile.mkdtemp(prefix=_prefix(attempt, node), dir=_parent()), "r")


def remove(attempt: Attempt, node: int) -> None:
    """Remove a node's private folders.

    They are found by name, so that the guard can do this for an agent that was killed.
    """
    for folder in _parent().glob(f"{_prefix(attempt, node)}*"):
        shutil.rmtree(folder, ignore_errors=True)


def missing(where: str) -> str | None:
    """Return the message to show if this interpreter has no Ray, or else None."""
    spec = importlib.util.find_spec("ray")
    if spec and spec.origin:  # A mere folder named `ray` has no origin.
        return None
    return (
        f"engine='ray' needs Ray, which {sys.executable} on {where} does not have. Install it "
        'there with `pip install "ddpw-hpc[ray]"`, or name a Python that has it in interpreter.'
    )
