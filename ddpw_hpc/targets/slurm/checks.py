"""What `ddpw doctor` checks of Slurm itself."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..protocol import Check
from . import queue

_OLDEST = (20, 11)


def scheduler_checks() -> Iterator[Check]:
    reply = queue.ask("sbatch", "--version")
    version = re.search(r"(\d+)\.(\d+)\S*", reply.out)
    if not version:
        yield Check(
            "Slurm",
            "failed",
            reply.error,
            "Run this on a login node, with Slurm's commands on PATH.",
        )
        return
    if (int(version[1]), int(version[2])) >= _OLDEST:
        yield Check("Slurm", "ok", f"version {version[0]}")
    else:
        yield Check(
            "Slurm",
            "warning",
            f"version {version[0]}",
            "ddpw needs 20.11 or later. Watch the checks below.",
        )
    reply = queue.ask("sacct", "--noheader", "--jobs=1")
    nothing = (
        "Nothing to do: only a job that is cancelled outside ddpw while pending loses its reason."
    )
    yield (
        Check("accounting", "ok", "sacct answers")
        if reply.ok
        else Check("accounting", "warning", reply.error, nothing)
    )
