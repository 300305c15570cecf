"""Counting metadata calls with strace.

A metadata call is one that names a path, such as open, stat or rename. On a network file system,
each may be a request to a server that the whole cluster shares.
"""

import math
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

_CALL = re.compile(r"^([\d.]+) (?!execve|getcwd)(\w+)\((.*)", re.M)
# A path among a call's arguments, after the folder that it is relative to. An fstat has no path.
_PATH = re.compile(r'(?:<([^>]*)>, )?"((?:[^"\\]|\\.)*)"')
_VARYING = re.compile(r"\b[a-z][a-z2-9]{9}(?=/|$)|[0-9a-f]{12,}|\d+")  # Ids and numbers.
_FORK = re.compile(r"^[\d.]+ (?:clone3?|v?fork)\(.* = (\d+)", re.M)


class Trace:
    """The calls of one command and of all that descends from it, with a file for each thread."""

    def __init__(self, inside: Path) -> None:
        if not shutil.which("strace"):
            sys.exit("Counting metadata calls needs strace. Install it.")
        self._folder = Path(tempfile.mkdtemp(dir=inside))
        options = ["-ff", "-ttt", "-y", "-qq", "--seccomp-bpf", "-e", "trace=%file,%process"]
        self.prefix = ["strace", *options, "-o", str(self._folder / "thread")]
        """The words to put before the command. strace ends only with the last descendant."""

    def _threads(self) -> dict[str, str]:
        return {path.suffix[1:]: path.read_text() for path in self._folder.iterdir()}

    def step(self, name: str) -> list[str]:
        """Return the threads that ran one of the steps in `node/main.py`, and their descendants."""
        threads = self._threads()
        began = re.compile(rf'execve\(.*, "{name}", .* = 0$', re.M)
        found = [thread for thread, text in threads.items() if began.search(text)]
        for thread in found:  # The list grows during the loop.
            found += [child for child in _FORK.findall(threads[thread]) if child in threads]
        return found

    def calls(
        self,
        under: Path,
        threads: Iterable[str] | None = None,
        between: tuple[float, float] = (0, math.inf),
    ) -> Counter[str]:
        """Count each kind of call for paths in a folder, within a span of `time.time()`."""
        texts, real = self._threads(), str(under.resolve())
        found = [
            (float(time), f"{name} {re.sub(_VARYING, '*', inside[0])}")
            for thread in (texts if threads is None else set(threads))
            for time, name, arguments in _CALL.findall(texts[thread])
            if (inside := _paths_in(str(under), arguments) or _paths_in(real, arguments))
        ]
        assert found, f"strace saw no call under {under}, so it cannot have seen the job"
        return Counter(kind for time, kind in found if between[0] <= time < between[1])


def _paths_in(folder: str, arguments: str) -> list[str]:
    """Return those of a call's paths that are in a folder, relative to it."""
    paths = (os.path.join(base, path, "") for base, path in _PATH.findall(arguments) if path)
    return [path[len(folder) + 1 : -1] or "." for path in paths if path.startswith(f"{folder}/")]
