"""submitit's interface on top of ddpw_hpc. It needs no submitit to be installed.

Write `from ddpw_hpc.integrations import submitit` in place of `import submitit`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import core, helpers
    from .debug import DebugJob
    from .environment import JobEnvironment
    from .executors import AutoExecutor, DebugExecutor, Executor, LocalExecutor, SlurmExecutor
    from .jobs import Job, LocalJob, SlurmJob

__all__ = [
    "AutoExecutor",
    "DebugExecutor",
    "DebugJob",
    "Executor",
    "Job",
    "JobEnvironment",
    "LocalExecutor",
    "LocalJob",
    "SlurmExecutor",
    "SlurmJob",
    "core",
    "helpers",
]


def _module_of(name: str) -> str:
    if name.endswith("Executor"):
        return "executors"
    return {"JobEnvironment": "environment", "DebugJob": "debug"}.get(name, "jobs")


def __getattr__(name: str) -> Any:
    # Every rank imports this package, and most need nothing that submits jobs.
    if name not in __all__:
        raise AttributeError(
            f"submitit.{name} is not supported by ddpw_hpc, which has {', '.join(__all__)}."
        )
    if name.islower():
        return import_module(f".{name}", __name__)
    return getattr(import_module(f".{_module_of(name)}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
