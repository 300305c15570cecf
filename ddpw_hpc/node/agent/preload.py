"""Importing once for all ranks, and checking that forking from the result is safe."""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import sys

from ...spec.errors import DdpwError
from ...spec.platform import Platform
from ...store.schema import Code
from ..common.library_folders import installed_in

_CUDA_UNTOUCHED, _CUDA_STARTED, _CUDA_UNKNOWN = range(3)


def preload(platform: Platform, code: Code) -> str | None:
    """Import the task's libraries. Return why ranks need fresh interpreters, or None."""
    if platform.spawn_method == "spawn":
        return "spawn_method is 'spawn'"
    if sys.platform != "linux":
        return "forking is safe on Linux only"
    if code.fresh_because:
        return code.fresh_because
    if code.preload or platform.preload:  # The caller may have found them in a folder of its own.
        sys.path[1:1] = [p for p in code.sys_path if p not in sys.path and installed_in(p)]
    # Imports make no garbage worth collecting, and frozen objects stay shared after the fork.
    gc.disable()
    try:
        for name in (*code.preload, *platform.preload):
            try:
                importlib.import_module(name)
            except Exception as error:
                if name in platform.preload:
                    raise DdpwError(
                        f"preload names {name!r}, which {sys.executable} cannot import: "
                        f"{type(error).__name__}: {error}"
                    ) from error
                return f"{name} cannot be imported"  # The rank's own import will say why.
    finally:
        gc.freeze()
        gc.enable()
    return _fork_hazard() if code.preload or platform.preload else None


def _fork_hazard() -> str | None:
    """Return why forking from this process is not safe, or None if it is."""
    # This throwaway fork also makes OpenBLAS end its threads. A thread that is left belongs to
    # another library, and may hold a lock that no thread of the child would ever release.
    child = os.fork()
    if child == 0:
        os._exit(_torch_cuda_state())
    state = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if state == _CUDA_STARTED or _driver_has_started():
        return "a preloaded library has started CUDA"
    if state != _CUDA_UNTOUCHED:
        return "this version of torch does not say whether it has started CUDA"
    if len(os.listdir("/proc/self/task")) > 1:
        return "a preloaded library has started threads"
    return None


def _torch_cuda_state() -> int:
    """In a forked child, ask torch whether the parent had started CUDA.

    Both names that this reads are private to torch, so the answer may be that it is unknown.
    """
    if (torch := sys.modules.get("torch")) is None:
        return _CUDA_UNTOUCHED
    try:
        has_started = torch.cuda._initialized or torch.cuda._is_in_bad_fork()
    except Exception:
        return _CUDA_UNKNOWN
    return _CUDA_STARTED if has_started else _CUDA_UNTOUCHED


def _driver_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # Before cuInit, this call only answers CUDA_ERROR_NOT_INITIALIZED.
    return bool(driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) == 0)
