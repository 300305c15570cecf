"""A shell or a command on one of a running job's nodes."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from ...node.common.frames import Frames, in_background, write_all
from ...spec.errors import UnreachableError
from ...store.folder import JobFolder
from .visits import visit


def _size() -> list[int]:
    columns, lines = os.get_terminal_size(0)
    return [lines, columns]


@contextmanager
def _as_its_terminal(frames: Frames) -> Iterator[None]:
    """Pass every key on as it is typed, Ctrl-C too, and pass on changes of the window's size."""
    import termios
    import tty

    def resize(*_: object) -> None:
        in_background(frames.send, "size", 0, json.dumps(_size()).encode())

    before, handler = termios.tcgetattr(0), signal.signal(signal.SIGWINCH, resize)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
        signal.signal(signal.SIGWINCH, handler)


def run(job: JobFolder, trial: int | None, node: int, command: Sequence[str]) -> int:
    """Run a command, or else a shell, with this process's streams. Return its exit code."""
    has_terminal = os.isatty(0) and os.isatty(1)
    variables = {"TERM": os.environ.get("TERM", "dumb")} if has_terminal else {}
    wish = {"command": [*command], "size": has_terminal and _size(), "variables": variables}
    with (
        visit(job, trial, node, wish) as frames,
        _as_its_terminal(frames) if has_terminal else nullcontext(),
    ):
        in_background(frames.pour, partial(os.read, 0), 0)
        for frame in frames:
            if frame.kind == "data":
                write_all(frame.channel, frame.data)
            elif frame.kind == "exit":
                return frame.channel
    raise UnreachableError(f"The shell was cut off, most likely because job {job.id} has ended.")
