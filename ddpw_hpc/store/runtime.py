"""The copy of ddpw_hpc that travels with a job.

A node then needs nothing of ours installed, and a queued job is not touched by an upgrade.
"""

from __future__ import annotations

import fnmatch
import importlib.util
import marshal
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from . import snapshots
from .folder import PACKAGE, RUNTIME_ENTRY
from .home import Home

_PACKAGE = PACKAGE.resolve()
_LIBRARIES = ("cloudpickle", "pynvml")
_RARE_ON_NODES = tuple(f"ddpw_hpc/{name}/" for name in ("cli", "control", "targets", "transport"))
_UNCHECKED = (1).to_bytes(4, "little")  # PEP 552: the bytecode is not checked against its source.


def templates_folder() -> Path:
    """Return the templates' folder: inside an installed package, or beside it in a checkout."""
    shipped = _PACKAGE / "templates"
    return shipped if shipped.is_dir() else _PACKAGE.parent / "templates"


def files(libraries: Iterable[str] = ()) -> dict[str, Path]:
    """Return our own files and those of our pure-Python libraries, by their names in a runtime."""
    found = {RUNTIME_ENTRY: _PACKAGE / "node" / "entry.py"}
    own = _files(_PACKAGE, "ddpw_hpc", "*.py")
    found |= {name: path for name, path in own.items() if "/dashboard/" not in name}
    found |= _files(templates_folder(), "ddpw_hpc/templates", "*.j2")
    for name in (*_LIBRARIES, *libraries):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            is_package = origin.name == "__init__.py"
            found |= _files(origin.parent, name, "*.py") if is_package else {origin.name: origin}
            found |= _files(origin.parent, name, "*.txt") if is_package else {}
    return found


def freeze(home: Home) -> Path:
    """Store the runtime in `home` with its bytecode, unless it is there, and return its folder."""
    sources = files()
    folder = snapshots.freeze(home, "runtimes", sources, {})
    if not os.path.exists(importlib.util.cache_from_source(str(folder / RUNTIME_ENTRY))):
        for name in sorted(sources, key=RUNTIME_ENTRY.__eq__):
            with suppress(OSError, SyntaxError):  # Bytecode is only a speed-up.
                if name.endswith(".py"):
                    is_needed = not name.startswith(_RARE_ON_NODES)
                    _compile(str(sources[name]), f"{folder}/{name}", is_needed=is_needed)
    return folder


def _compile(original: str, copy: str, *, is_needed: bool) -> None:
    """Write the bytecode for `copy`. Unless `is_needed`, do so only if it is already compiled.

    It is done once, here, because a job starts many interpreters, and they may not be allowed to
    write bytecode.
    """
    source = _read(copy)
    if not (code := _cached(original, source)):
        if not is_needed:
            return
        code = marshal.dumps(compile(source, copy, "exec", dont_inherit=True))
    cache = importlib.util.cache_from_source(copy)
    if not os.path.isdir(folder := os.path.dirname(cache)):
        os.makedirs(folder, exist_ok=True)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
    draft = f"{cache}.{os.urandom(6).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(header + code)
        os.replace(draft, cache)
    except OSError:
        os.unlink(draft)
        raise


def _cached(original: str, source: bytes) -> bytes | None:
    """Return this installation's bytecode for `source`, still marshalled, or None."""
    with suppress(OSError):
        cached, stat = _read(importlib.util.cache_from_source(original)), os.stat(original)
        stamp = struct.pack("<3I", 0, int(stat.st_mtime) & 0xFFFFFFFF, stat.st_size)
        if cached[:16] == importlib.util.MAGIC_NUMBER + stamp and _read(original) == source:
            return cached[16:]
    return None


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _files(folder: Path, prefix: str, pattern: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        inner, base = prefix + parent[len(str(folder)) :], Path(parent)
        found |= {f"{inner}/{name}": base / name for name in fnmatch.filter(names, pattern)}
    return found
