"""Ending a forked rank as an interpreter would end, but without torch's second of teardown."""

from __future__ import annotations

import atexit
import ctypes
import gc
import itertools
import os
import sys
import threading
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import NoReturn

from ..common import open_files
from ..common.project_imports import is_installed

# Globals of these types are kept: they have no finaliser, and a `__del__` may still need them.
_KEPT = (ModuleType, type, FunctionType, BuiltinFunctionType, str, bytes, int, float, os.PathLike)


_LIBC = ctypes.CDLL(None)


def leave(code: int, inherited_modules: int) -> NoReturn:
    """Wait for threads, run exit handlers and finalisers, flush files, and exit with `code`.

    The first `inherited_modules` of `sys.modules` were there before the task, and are left alone.
    """
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        # Python would freeze daemon threads now. Here they run on, and may miss their globals.
        threading.excepthook = lambda args: None
        _kept = _groups_of_ddp()
        _release_globals(inherited_modules)
        gc.collect()
        open_files.close_all()
        _LIBC.fflush(None)
    finally:
        os._exit(code)


def _groups_of_ddp() -> list[object]:
    """Return the process groups of all DDP models, so that they can be kept until the exit.

    A model that drops the last reference to a gloo group can deadlock with the group's threads over
    the GIL.
    """
    ddp = getattr(sys.modules.get("torch.nn.parallel"), "DistributedDataParallel", None)
    models = (obj for obj in gc.get_objects() if issubclass(type(obj), ddp)) if ddp else ()
    return [vars(model).get("process_group") for model in models]


def _release_globals(inherited: int) -> None:
    """Drop the objects that the project's modules hold, which runs their finalisers."""
    # Merely looking at an inherited object would copy its page of memory.
    newest = itertools.islice(reversed(sys.modules.values()), max(len(sys.modules) - inherited, 0))
    for module in [sys.modules["__main__"], *newest]:
        origin = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if origin and not is_installed(origin):
            names = vars(module)
            for key in reversed(list(names)):
                if not key.startswith("__") and not issubclass(type(names[key]), _KEPT):
                    names[key] = None
