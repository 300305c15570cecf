"""Results and exceptions: pickled on a node, and read wherever the job is opened."""

from __future__ import annotations

import base64
import io
import pickle
import sys
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO

import cloudpickle

from . import records

# A script that is imported again for its functions has this name, as under multiprocessing.
REIMPORTED_MAIN = "__mp_main__"
MAIN_NAMES = ("__main__", REIMPORTED_MAIN)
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


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(obj) is torch.Tensor and obj.device.type not in ("cpu", "meta"):
            moved = obj.detach().cpu().requires_grad_(obj.requires_grad)
            return moved.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        in_script = isinstance(obj, type | FunctionType) and obj.__module__ == "__main__"
        if in_script and find_attribute(sys.modules["__main__"], obj.__qualname__) is obj:
            # Pickle it by name: loading a copy would replace the class's own methods.
            return NotImplemented
        return super().reducer_override(obj)


def write_result(path: Path, value: object) -> None:
    """Pickle a result to `path`.

    Tensors are moved to the CPU, so that a machine without that GPU can read them.
    """
    records.write_with(path, lambda file: _ResultPickler(file, pickle.HIGHEST_PROTOCOL).dump(value))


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
