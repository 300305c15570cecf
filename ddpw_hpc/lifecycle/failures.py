"""Describing how a rank failed, and telling a cause from the errors it leads to on other ranks."""

from __future__ import annotations

import dataclasses
import re
import signal
import traceback

from ..machine import processes
from ..machine.memory import Kills
from ..spec.errors import DdpwError
from ..store.folder import OWN_FRAMES
from ..store.records import NO_SPACE, DiskFullError
from ..store.schema import Failure

_DISTRIBUTED = re.compile(r"gloo|nccl|c10d|TCPStore|Dist\w*Error", re.IGNORECASE)
_CUT_OFF = re.compile(
    r"Connection (closed|reset|refused|was likely closed)|Broken pipe|remote process exited"
    r"|ncclRemoteError|Failed to recv|Socket (closed|unexpectedly)|Read error"
)
# This is how shells, torch's DataLoader, concurrent.futures and joblib report a killed child.
_KILLED = re.compile(
    r"\bKilled\b|SIGKILL|exited unexpectedly|terminated abruptly|(code|status) (-9|137)\b"
)
_SIGNAL_HINTS: dict[int, str] = {
    signal.SIGSEGV: ", a crash in native code",
    signal.SIGABRT: ", raised by native code; its log may say why",
    signal.SIGBUS: ", often a sign that shared memory (/dev/shm) is full",
    signal.SIGKILL: ", sent by a person or by the system when memory runs out",
}


class Requeue(SystemExit):
    """The exception that `requeue()` raises to unwind the task, past any `except Exception`."""


class ResultError(DdpwError):
    """The task ended well, but what it returned cannot be stored."""


def is_echo(text: str) -> bool:
    """Whether an error only says that a peer went away."""
    return bool(_CUT_OFF.search(text) and _DISTRIBUTED.search(text))


def _is_termination(error: BaseException) -> bool:
    """Whether an exception is Lightning's answer to SIGTERM.

    That is a SystemExit with no code, which looks as if the task had finished.
    """
    return isinstance(error, SystemExit) and type(error).__name__ == "SIGTERMException"


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (0, None) and not _is_termination(error)


def traceback_text(error: BaseException) -> str:
    """Return the traceback as text, from the user's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OWN_FRAMES):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def from_exception(error: BaseException, rank: int) -> Failure:
    """Return the failure of a rank whose task raised `error`."""
    from ..store import pickles  # It loads cloudpickle, which a probe of a target does without.

    host = processes.host()
    who = f"Rank {rank} on {host}"
    lines = traceback.format_exception_only(type(error), error)
    summary = (lines[-1] if isinstance(error, SyntaxError) else lines[0]).strip()[:4000]
    kind, message, code = "exception", f"{who} raised {summary}", 1
    if _is_termination(error):
        kind, message, code = "exit", f"{who} was stopped by SIGTERM.", 128 + signal.SIGTERM
    elif isinstance(error, SystemExit):
        said = "" if isinstance(error.code, int) else f": {error.code}"
        code = (error.code % 256 or 1) if isinstance(error.code, int) else 1
        kind, message = "exit", f"{who} exited with code {code}{said}"
    elif isinstance(error, DiskFullError | ResultError):
        kind, message = "disk" if isinstance(error, DiskFullError) else "result", f"{who}: {error}"
    elif isinstance(error, OSError) and error.errno in NO_SPACE:
        kind = "disk"
    elif isinstance(error, RuntimeError) and is_echo(summary):
        kind = "peer"
    return Failure(
        kind,
        message,
        rank=rank,
        host=host,
        traceback=traceback_text(error),
        exit_code=code,
        exception=pickles.encode_exception(error) if isinstance(error, Exception) else None,
    )


def is_like_a_kill(failure: Failure) -> bool:
    """Whether a failure says that a rank, or a child that it needed, was killed."""
    return failure.exit_code == 137 or bool(_KILLED.search(failure.message + failure.traceback))


def with_memory_kills(failure: Failure, kills: Kills) -> Failure:
    """Return the failure, turned into one of memory if one of these kills is its cause."""
    is_own_death = failure.kind in ("signal", "killed")
    # A task may take a while to miss a child, and a kill is noticed a moment after it happens.
    is_recent = any(-2 < failure.time - when < (3 if is_own_death else 30) for when in kills.times)
    if failure.kind == "peer" or not (is_recent and is_like_a_kill(failure)):
        return failure
    who = "The agent" if failure.rank is None else f"Rank {failure.rank}"
    what = "was killed" if is_own_death else "failed after one of its processes was killed"
    message = f"The job ran out of memory. {who} on {failure.host} {what}."
    return dataclasses.replace(
        failure, kind="memory", message=message, exit_code=137, memory_limit=kills.limit()
    )


def from_exit(code: int, rank: int, crash_dump: str, log_tail: str) -> Failure:
    """Return the failure of a rank that ended without a report of its own."""
    host = processes.host()
    if code < 0:
        kind, exit_code = "signal", 128 - code
        what = f"was killed by {processes.signal_name(-code)}{_SIGNAL_HINTS.get(-code, '')}."
    else:
        early = " before its function had returned, so there is no result" * (code == 0)
        kind, exit_code, what = "exit", code, f"exited with code {code}{early}."
    if code in (1, -signal.SIGABRT) and is_echo("\n".join(log_tail.splitlines()[-5:])):
        kind = "peer"
    detail = crash_dump or (f"The end of its log:\n{log_tail}" if log_tail else "")
    message = f"Rank {rank} on {host} {what}"
    return Failure(kind, message, rank=rank, host=host, traceback=detail, exit_code=exit_code)


_CUDA_MEMORY = re.compile(r"(CUDA|HIP)( error:)? out of memory|OutOfMemoryError")


def lacked_gpu_memory(failure: Failure | None) -> bool:
    texts = (failure.message, failure.traceback[-1500:]) if failure else ()
    return any(map(_CUDA_MEMORY.search, texts))
