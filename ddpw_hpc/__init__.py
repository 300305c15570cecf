"""Run a Python function or any command here, on Slurm, over SSH or on rented GPUs."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .api.cloud import configure, run
from .api.launch import launch
from .api.remote import remote
from .platform import Device, Platform
from .spec.errors import (
    DdpwError,
    JobNotFoundError,
    PlatformError,
    ProviderError,
    RemoteError,
    UnreachableError,
    UnschedulableError,
)
from .spec.jobspec import JobSpec
from .spec.keep_alive import KeepAlive
from .spec.retry import Retry
from .spec.states import State
from .wrapper import Wrapper, wrapper  # From now on, this name is the decorator and not the module.

if TYPE_CHECKING:
    from . import argparser, functional, gpu, keepalive
    from .api.executor import Executor
    from .control.client import Client
    from .control.job import Job
    from .control.sweep import Sweep
    from .node.context import context
    from .training.trainer import Trainer

__version__ = "0.1.0"
__all__ = [
    "Client",
    "DdpwError",
    "Device",
    "Executor",
    "Job",
    "JobNotFoundError",
    "JobSpec",
    "KeepAlive",
    "Platform",
    "PlatformError",
    "ProviderError",
    "RemoteError",
    "Retry",
    "State",
    "Sweep",
    "Trainer",
    "UnreachableError",
    "UnschedulableError",
    "Wrapper",
    "argparser",
    "configure",
    "context",
    "functional",
    "gpu",
    "keepalive",
    "launch",
    "remote",
    "run",
    "wrapper",
]

_LAZY = {
    "Client": ".control.client",
    "Executor": ".api.executor",
    "Sweep": ".control.sweep",
    "Job": ".control.job",
    "Trainer": ".training.trainer",
    "context": ".node.context",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
