"""Recording which Python runs a launch's task, and the versions of its libraries.

Only the names of folders are read, and only by one process in a launch, because site-packages
often lies on a network file system.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress

from ...spec.errors import StoreError
from ...store import history, records
from ...store.folder import JobFolder, Launch
from ...store.history import Software

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_METADATA = re.compile(r"([^-]+)(?:-([^-]+))?.*\.(?:dist|egg)-info")
_ASK = "import json, sys; print(); print(json.dumps([sys.version, sys.executable, sys.path]))"


def record(launch: Launch) -> None:
    """Write a launch's Software, unless another process does. A failure never stops the job."""
    with suppress(OSError, StoreError):
        if launch.job.manifest.sweep:
            os.mkdir(launch.path / ".software")  # Of many workers, only the first goes on.
        elif history.SOFTWARE in launch.names():
            return
        records.write(launch.path / history.SOFTWARE, _software(launch.job))


def _software(job: JobFolder) -> Software:
    version, executable, path = sys.version, sys.executable, sys.path
    python = _python_of(job) if job.manifest.kind == "command" else executable
    if python and os.path.dirname(python) != os.path.dirname(executable):
        if answer := _ask(python):
            version, executable, path = answer
        else:
            python = None
    return Software(version.split()[0], executable, _versions(path), is_certain=bool(python))


def _python_of(job: JobFolder) -> str | None:
    """Return the Python that a command starts, if its first word or that file's `#!` says so."""
    platform, search = job.platform, os.environ.get("PATH", "")
    if platform.interpreter and "PATH" not in platform.env:
        search = os.path.dirname(os.path.expanduser(platform.interpreter)) + os.pathsep + search
    program = shutil.which(job.manifest.argv[0], path=search)
    if program and not _PYTHON.fullmatch(os.path.basename(program)):
        line = ""
        with suppress(OSError), open(program, "rb") as file:
            line = os.fsdecode(file.readline(512))
        words = line[2:].split() if line.startswith("#!") else []
        named = [word for word in words if _PYTHON.fullmatch(os.path.basename(word))]
        program = shutil.which(named[0], path=search) if named else None
    return program and os.path.abspath(program)


def _ask(python: str) -> tuple[str, str, list[str]] | None:
    import subprocess

    with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
        done = subprocess.run([python, "-c", _ASK], input=b"", capture_output=True, timeout=30)
        version, executable, path = json.loads(done.stdout.splitlines()[-1])
        return version, executable, path
    return None


def _versions(search_path: list[str]) -> dict[str, str]:
    """Return the libraries' versions by name. Of two copies, the one that Python imports counts."""
    found: dict[str, str] = {}
    for folder in filter(None, search_path):
        with suppress(OSError):
            for match in filter(None, map(_METADATA.fullmatch, os.listdir(folder))):
                name = re.sub(r"[_.]+", "-", match[1]).lower()
                found.setdefault(name, match[2] or _stated(f"{folder}/{match[0]}/PKG-INFO"))
    return dict(sorted(found.items()))


def _stated(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        if found := re.search(r"^Version: *(\S+)", file.read(4096), re.MULTILINE):
            return found[1]
    return "unknown"
