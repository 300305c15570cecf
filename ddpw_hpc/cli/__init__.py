"""The `ddpw` command. It only presents what `control` does."""

from __future__ import annotations

import atexit
import codecs
import gc
import io
import os
import sys
from typing import Any

from ..machine.garbage import uncollected
from ..spec.errors import DdpwError, RemoteError, StoreError, UnreachableError, WaitTimeoutError
from ..spec.messages import say


def main() -> None:
    """Run the `ddpw` command, and turn our errors into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("ddpw", _escape)
        sys.stdout.reconfigure(errors="ddpw")
    try:
        _dispatch()
    except KeyboardInterrupt:  # Typer handles Ctrl-C only once a command has begun.
        sys.exit(130)


def _escape(error: Any) -> tuple[str | bytes, int]:
    """Encode text that the locale lacks: a file's name keeps its bytes, and the rest is escaped."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


def _dispatch() -> None:
    with uncollected():
        from .app import build

        program = build(sys.argv[1] if len(sys.argv) > 1 else None)
    atexit.register(gc.freeze)  # Collecting garbage at the exit takes time and gains nothing.
    try:
        program(prog_name="ddpw")
    except DdpwError as error:
        say(str(error))
        if isinstance(error, WaitTimeoutError):
            sys.exit(124)
        sys.exit(1 if isinstance(error, RemoteError | StoreError | UnreachableError) else 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        say(f"the command was cut off by an error of the operating system: {error}.")
        sys.exit(1)
