"""`configure` and `run`: a script on a rented box, in one call."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..spec.errors import PlatformError, did_you_mean
from ..spec.jobspec import JobSpec, Kind
from ..spec.platform import Platform
from .remote import translated
from .task import checked_client

if TYPE_CHECKING:
    from ..control.job import Job

_TASK_KEYS = ("entrypoint", "module", "args", "env", "setup", "source")


def configure(registry: Mapping[str, Any] | None = None, use: Iterable[str] | None = None) -> None:
    """Give this process credentials and tracking, beyond those in the configuration files.

    `use` names the only credentials that may be used. A later call replaces an earlier one.
    """
    from ..control.cloud import accounts

    accounts.configure(registry, use)


def gpu_fields(gpus: int | str) -> dict[str, Any]:
    """Return the Platform fields for a request for GPUs, such as `4`, `"A100"` or `"A100:4"`."""
    if not isinstance(gpus, str) or gpus.strip().isdecimal():
        return {"n_gpus_per_node": gpus}
    kind, colon, count = gpus.rpartition(":")
    return {"gpu_type": kind if colon else gpus, "n_gpus_per_node": count if colon else 1}


def _command(task: Mapping[str, Any]) -> tuple[Kind, tuple[str, ...]]:
    for key in task.keys() - set(_TASK_KEYS):
        hint = did_you_mean(str(key), _TASK_KEYS) or f" There are: {', '.join(_TASK_KEYS)}."
        raise PlatformError(f"task has no key {key!r}.{hint}")
    if bool(task.get("entrypoint")) == bool(task.get("module")):
        raise PlatformError("task needs an 'entrypoint', such as 'train.py', or else a 'module'.")
    given = task.get("args") or ()
    try:
        words = shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        words = None
    if not isinstance(words, list | tuple):
        raise PlatformError(f"task's args must be a list such as ['--epochs', '3'], not {given!r}.")
    first = str(task.get("entrypoint") or task["module"])
    kind: Kind = (
        "module" if task.get("module") else "script" if first.endswith(".py") else "command"
    )
    return kind, (first, *map(str, words))


def run(
    task: Mapping[str, Any] | str,
    provider: str | None = None,
    gpus: int | str | None = None,
    *,
    wait: bool = True,
    stream_logs: bool = True,
    **options: Any,
) -> Job:
    """Run a script or a program, and return its Job once it has ended, however it ended.

    With `detach=True` or `wait=False` it returns once the job has started. `provider` is any
    target's name, and `options` are `@remote`'s.
    """
    from ..control.run import calls

    table = task if isinstance(task, Mapping) else {"entrypoint": task}
    kind, command = _command(table)
    client = options.pop("client", None)
    fields = {key: table[key] for key in ("env", "setup", "source") if key in table}
    fields |= translated(options, "run()") | ({} if gpus is None else gpu_fields(gpus))
    if provider and fields.setdefault("target", provider) != provider:
        raise PlatformError("provider and target are the same option. Give one of them.")
    platform = Platform(**fields)
    spec = JobSpec(platform, kind, command=command, client=client and checked_client(client))
    return calls.run_command(spec, wait=wait and not platform.detach, stream_logs=stream_logs)
