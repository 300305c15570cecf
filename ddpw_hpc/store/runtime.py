"""The copy of ddpw_hpc that travels with a job.

A node then needs nothing of ours installed, and a queued job is not touched by an upgrade.
"""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from . import snapshots
from .folder import RUNTIME_ENTRY
from .home import Home

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = ("cloudpickle", "pynvml")


def templates_folder() -> Path:
    """Inside the package when installed from a wheel; beside it in a checkout."""
    shipped = _PACKAGE / "templates"
    return shipped if shipped.is_dir() else _PACKAGE.parent / "templates"


def freeze(home: Home) -> Path:
    files = {RUNTIME_ENTRY: _PACKAGE / "node" / "entry.py"}
    files |= _files(_PACKAGE, "ddpw_hpc", "*.py")
    files |= _files(templates_folder(), "ddpw_hpc/templates", "*.j2")
    for name in _LIBRARIES:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            is_package = origin.name == "__init__.py"
            files |= _files(origin.parent, name, "*.py") if is_package else {origin.name: origin}
    folder = snapshots.freeze(home, "runtimes", files, {})
    _compile(folder)
    return folder


def _compile(folder: Path) -> None:
    """Once, here: a job starts many interpreters, which may not be allowed to write bytecode."""
    if not os.path.exists(importlib.util.cache_from_source(str(folder / RUNTIME_ENTRY))):
        import compileall
        from py_compile import PycInvalidationMode

        compileall.compile_dir(
            folder, quiet=2, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH
        )


def _files(folder: Path, prefix: str, pattern: str) -> dict[str, Path]:
    return {f"{prefix}/{path.relative_to(folder)}": path for path in folder.rglob(pattern)}
