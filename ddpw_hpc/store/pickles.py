"""Results and exceptions: pickled on a node, and read wherever the job is opened."""

from __future__ import annotations

import base64
import io
import pickle
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO

import cloudpickle

from . import records

# A script that is imported again for its functions has this name, as under multiprocessing.
REIMPORTED_MAIN = "__mp_main__"
MAIN_NAMES = ("__main__", REIMPORTED_MAIN)
copied_names: set[str] = set()
"""The names in this rank's `__main__` that came by value, so no import brings them back."""
_MAX_EXCEPTION_BYTES = 1 << 20
# Stored failures name these classes by the modules that held them in a release.
_MOVED = {
    ("ddpw_hpc.node.failures", "ResultError"): "ddpw_hpc.lifecycle.failures",
    ("ddpw_hpc.keepalive.lifecycle", "KeepAliveError"): "ddpw_hpc.keepalive.keeper",
}


def find_attribute(module: Any, qualified_name: str) -> Any:
    for part in qualified_name.split("."):
        module = getattr(module, part, None)
    return module


def _below(decorated: Any) -> Any:
    found = getattr(decorated, "__wrapped__", None)
    return getattr(decorated, "__func__", None) if found is None else found


def depth_of(obj: Any) -> int | None:
    """Return how many decorators wrap `obj` under its own name, or None if it is not there."""
    module, name = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    found = find_attribute(sys.modules.get(module), name) if module and name else None
    for depth in range(10):
        if found is obj:
            return depth
        found = _below(found)
    return None


def undecorated(module: str, qualified_name: str, depth: int) -> Any:
    """Import a decorated function, and return what lies `depth` decorators below it."""
    found = find_attribute(import_module(module), qualified_name)
    for _ in range(depth):
        found = _below(found)
    if found is None:
        raise AttributeError(f"{module} has no decorated function {qualified_name!r}")
    return found


@dataclass
class Undecorated:
    """Stands in a pickle for a function whose name leads to one of its decorators."""

    function: Any

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.function
        return undecorated, (function.__module__, function.__qualname__, depth_of(function))


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    to_cpu = True

    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch") if self.to_cpu else None
        if torch and type(obj) is torch.Tensor and obj.device.type not in ("cpu", "meta"):
            moved = obj.detach().cpu().requires_grad_(obj.requires_grad)
            return moved.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        in_script = issubclass(type(obj), type | FunctionType) and obj.__module__ == "__main__"
        in_script = in_script and obj.__qualname__.partition(".")[0] not in copied_names
        if in_script and find_attribute(sys.modules["__main__"], obj.__qualname__) is obj:
            # Pickle it by name: loading a copy would replace the class's own methods.
            return NotImplemented
        return super().reducer_override(obj)


def write_result(path: Path, value: object, *, to_cpu: bool = True) -> None:
    """Pickle a result to `path`.

    With `to_cpu`, tensors are moved to the CPU, so that a machine without that GPU can read them.
    """

    def fill(file: BinaryIO) -> None:
        pickler = _ResultPickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.to_cpu = to_cpu
        pickler.dump(value)

    records.write_with(path, fill)


class Unpickler(pickle.Unpickler):
    """An unpickler that finds the script's classes in `main`, by default the running script."""

    def __init__(self, file: BinaryIO, main: Any = None) -> None:
        super().__init__(file)
        self.main = main or sys.modules["__main__"]

    def find_class(self, module: str, name: str) -> Any:
        if module not in MAIN_NAMES:
            return super().find_class(_MOVED.get((module, name), module), name)
        found = find_attribute(self.main, name)
        if found is None:
            raise AttributeError(f"the script has no {name!r}")
        return found


def encode_exception(error: BaseException) -> str | None:
    """Return an exception pickled in base 64, or None if it is too large or cannot be pickled.

    The text of its traceback is sent either way.
    """
    buffer = io.BytesIO()
    try:
        _ResultPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(error)
    except Exception:
        return None
    data = buffer.getvalue()
    return base64.b64encode(data).decode() if len(data) <= _MAX_EXCEPTION_BYTES else None


def decode_exception(text: str | None) -> BaseException | None:
    try:
        error = Unpickler(io.BytesIO(base64.b64decode(text or ""))).load()
    except Exception:
        return None
    return error if isinstance(error, BaseException) else None
