"""Importing once for all ranks, and checking that forking from the result is safe."""

from __future__ import annotations

import ctypes
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...machine.garbage import uncollected
from ...spec.environment import TORCHRUN_VARIABLES
from ...spec.errors import DdpwError
from ...spec.platform import Platform
from ...store.schema import Code
from ..common.forking import against_forking, warm_up
from ..common.library_folders import installed_in

_CUDA_UNTOUCHED, _CUDA_STARTED, _CUDA_UNKNOWN = range(3)
_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"
read_variables: set[str] = set()
"""The environment variables that the imports have read through `os.environ`."""
_verdicts: dict[tuple[str, ...], str | None] = {}
"""What earlier calls returned. An agent that a warm agent has forked finds its own here."""


def preload(platform: Platform, code: Code) -> str | None:
    """Import the task's libraries. Return why ranks need fresh interpreters, or None."""
    if why := against_forking(platform, code):
        return why
    if not (wanted := (*code.preload, *platform.preload, *warm_up(platform, code))):
        return None
    if wanted not in _verdicts:
        # The caller may have found them in a folder of its own.
        sys.path[1:1] = [p for p in code.sys_path if p not in sys.path and installed_in(p)]
        with uncollected():
            why = _import(platform, code)
        _verdicts[wanted] = why or _fork_hazard()
    return _verdicts[wanted]


@contextmanager
def _noting_reads() -> Iterator[set[str]]:
    """Yield a set that gets the name of each variable that is read during the block."""
    names, plain = set[str](), type(os.environ)

    def get_item(self: Any, name: str) -> str:
        names.add(name)
        return plain.__getitem__(self, name)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": get_item})
    try:
        yield names
    finally:
        os.environ.__class__ = plain
        read_variables.update(names)


def _import(platform: Platform, code: Code) -> str | None:
    with _noting_reads():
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
    # With this variable, a library that asks torch whether there are GPUs does not start CUDA.
    is_borrowed = _WITHOUT_CUDA not in os.environ
    os.environ.setdefault(_WITHOUT_CUDA, "1")
    with _noting_reads() as read:
        for name in warm_up(platform, code):
            with suppress(Exception):  # The rank meets the same error, if it needs the name.
                pkgutil.resolve_name(name)
    if is_borrowed:
        del os.environ[_WITHOUT_CUDA]
    if of_ranks := read & {*TORCHRUN_VARIABLES, *platform.secrets}:
        return f"a library reads {min(of_ranks)} as it loads"
    return None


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
