"""The steps that a batch script, or one process of ours, asks a fresh interpreter to take."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ..spec.errors import DdpwError
from ..spec.messages import say
from ..store import runtime
from ..store.folder import Attempt, Launch, Run, launch_at
from ..store.records import DiskFullError

# With the disk full, an exit code is the only message that still gets out. This is EX_IOERR.
EXIT_DISK_FULL = 74


def command(launch: Launch, step: str, python: str | None = None) -> list[str]:
    """The command line of a step. Those inside an attempt take its folder as a last argument."""
    manifest = launch.job.manifest
    entry = os.path.join(manifest.runtime, runtime.ENTRY)
    return [python or manifest.python, "-u", entry, step, str(launch.path)]


def _attempt_at(path: str) -> tuple[Run, Attempt]:
    run = Run(Path(path).parent)
    return run, run.attempt(int(path.rpartition("-")[2]))


def _step(step: str, launch: Launch, arguments: list[str]) -> int:
    if step == "supervise":
        from .supervisor import supervise

        return supervise(launch)
    if step == "begin":
        from .batch import begin

        return begin(launch)
    if step == "rank":
        from .rank import resume

        resume(launch, arguments[0])
    run, attempt = _attempt_at(arguments[0])
    if step == "finish":
        from .batch import finish

        return finish(launch, run, attempt, status=int(arguments[1]))
    if step == "guard":
        from .batch import guard_node

        return guard_node(launch, run, attempt)
    from .agent import Agent

    return Agent(launch, run, attempt, index=int(arguments[1])).serve()


def exit_code_of(error: DdpwError) -> int:
    try:
        say(str(error))
    except OSError:  # The log is on the same full disk.
        return EXIT_DISK_FULL
    return EXIT_DISK_FULL if isinstance(error, DiskFullError) else 1


def main() -> None:
    try:
        code = _step(sys.argv[1], launch_at(sys.argv[2]), sys.argv[3:])
    except DdpwError as error:
        code = exit_code_of(error)
    os._exit(code)  # Tearing down an interpreter that holds torch takes a second, for nothing.
