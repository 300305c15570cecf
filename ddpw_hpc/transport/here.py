"""Running a command on this machine."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Reply:
    """A command's exit code, standard output and standard error."""

    code: int | None
    """The exit code, or None if the command timed out, so that its effect is unknown."""
    out: str
    error: str

    @property
    def ok(self) -> bool:
        return self.code == 0


def run(
    command: Sequence[str], environment: Mapping[str, str], timeout: float, cwd: str | None = None
) -> Reply:
    """Run a command and return its Reply. No shell is involved, so arguments arrive as they are."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=timeout,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        return Reply(None, "", f"{command[0]} timed out after {timeout:.0f} s")
    except OSError as error:
        return Reply(127, "", f"{command[0]} cannot be run: {error.strerror}")
    return Reply(done.returncode, done.stdout, done.stderr.strip())
