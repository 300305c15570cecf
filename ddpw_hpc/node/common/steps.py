"""The command lines that ask a fresh interpreter to take one of the steps in `node/main.py`."""

from __future__ import annotations

import os

from ...store.folder import RUNTIME_ENTRY, Launch


def command(launch: Launch, step: str, python: str | None = None) -> list[str]:
    """Return the command line of a step.

    For a step inside an attempt, the attempt's folder must be appended.
    """
    manifest = launch.job.manifest
    entry = os.path.join(manifest.runtime, RUNTIME_ENTRY)
    return [python or manifest.python, "-u", entry, step, str(launch.path)]
