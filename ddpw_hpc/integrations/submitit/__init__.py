"""submitit's interface on top of ddpw_hpc.

Write `from ddpw_hpc.integrations import submitit` in place of `import submitit`. The executors and
their jobs are ours. What starts no job, such as JobEnvironment and the errors, is submitit's own,
so a program may import both.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from submitit import DebugExecutor, DebugJob, JobEnvironment
from submitit import __version__ as __version__

from . import core, helpers

if TYPE_CHECKING:
    from .executors import AutoExecutor, Executor, LocalExecutor, SlurmExecutor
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


def __getattr__(name: str) -> Any:
    # Every rank imports this package, and most need nothing that submits jobs.
    if name not in __all__:
        raise AttributeError(
            f"submitit.{name} is not supported by ddpw_hpc, which has {', '.join(__all__)}."
        )
    module = ".executors" if name.endswith("Executor") else ".jobs"
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
