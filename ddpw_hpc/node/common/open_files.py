"""Writing out the open files of a process that is about to leave with `os._exit`."""

from __future__ import annotations

import gc
import io
import sys
from contextlib import suppress


def close_all() -> None:
    """Flush all open files, and close those that wrap another, such as compressors.

    Outer layers go first: text, then compressors and the like, then buffers.
    """
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    files = [obj for obj in gc.get_objects() if issubclass(type(obj), io._io._IOBase)]  # type: ignore[attr-defined]
    for file in (*(f for f in files if isinstance(f, io.TextIOBase)), *streams):
        with suppress(Exception):
            file.flush()  # type: ignore[union-attr]
    for file in reversed(files):
        if type(file).__module__ != "_io":
            with suppress(Exception):
                file.close()
    for file in files:
        with suppress(Exception):
            file.flush()
