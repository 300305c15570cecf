"""Finding, identifying and ending processes."""

from __future__ import annotations

import functools
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ..store.schema import Process

HAS_PROC = os.path.exists("/proc/self/stat")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def host() -> str:
    return os.uname().nodename


def stat(pid: int) -> list[str]:
    """Return the fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def identify(pid: int) -> Process:
    """Return a process's identity, whose start time tells it from a later one with its id."""
    fields = stat(pid)
    return Process(host(), pid, fields[19] if fields else "")


def is_alive(process: Process) -> bool:
    """Whether a process, which must be one of this host, is still running."""
    if HAS_PROC:
        fields = stat(process.pid)
        return bool(fields) and fields[0] != "Z" and fields[19] == process.birth
    try:
        os.kill(process.pid, 0)
    except OSError:
        return False
    return True


@functools.cache
def _prctl_function() -> Callable[..., int]:
    import ctypes

    function = ctypes.CDLL(None).prctl
    function.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    return function


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _prctl_function()(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that none slips away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def descendants() -> list[int]:
    if not HAS_PROC:
        with suppress(ImportError):
            import psutil

            return [child.pid for child in psutil.Process().children(recursive=True)]
        return []
    children = defaultdict(list)
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        if fields := stat(pid):
            children[int(fields[1])].append(pid)
    found = list(children[os.getpid()])
    for pid in found:
        found += children[pid]
    return found


def send(pid: int, number: int) -> None:
    """Signal a process, or with a negative id its group, if it is still there."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def reap() -> tuple[dict[int, int], bool]:
    """Return the exit codes of ended children (negative for a signal), and whether any is left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if pid == 0:
            return codes, True
        codes[pid] = os.waitstatus_to_exitcode(status)


def kill_descendants() -> None:
    for pid in descendants():
        send(pid, signal.SIGKILL)


def end_descendants(grace: float = 0.0) -> None:
    """Kill all that is left below this process, after `grace` seconds to end by itself."""
    start = time.monotonic()
    # A process stuck in a driver outlasts SIGKILL; waiting for it would hide the job's result.
    while reap()[1] and time.monotonic() < start + grace + 5:
        if time.monotonic() >= start + grace:
            kill_descendants()
        time.sleep(0.005)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def runs(pid: int, argument: str) -> bool:
    """Whether a process is still one that was started with this argument."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsencode(argument) in file.read().split(b"\0")
    except OSError:
        return False


def cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_this_process(process: Process) -> bool:
    return process == identify(os.getpid())


def ignores(pid: int, number: int) -> bool:
    """Whether a process has set a signal to be ignored."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        masks = (line.split()[1] for line in file if line.startswith(b"SigIgn:"))
        return bool(int(next(masks, b"0"), 16) >> (number - 1) & 1)
    return False
