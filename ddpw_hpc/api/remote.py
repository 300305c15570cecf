"""@remote: a plain function that can also be run elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from ..spec.errors import PlatformError, did_you_mean
from ..spec.platform import FIELD_NAMES, Platform
from .task import Task, checked_platform

SPELLINGS = {
    "gpus": "n_gpus_per_node",
    "cpu_cores": "n_cpus_per_node",
    "memory_gb": "mem_per_node",
    "nodes": "n_nodes",
    "procs_per_node": "n_procs_per_node",
    "comm_backend": "backend",
}


def translated(
    options: dict[str, Any], owner: str = "@remote", others: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return the options under the names of Platform's fields, and refuse unknown ones.

    `others` are further names to suggest for a misspelt option.
    """
    for name in options:
        if SPELLINGS.get(name) in options:
            raise PlatformError(
                f"{name} and {SPELLINGS[name]} are the same option. Give one of them."
            )
        if name not in SPELLINGS and name not in (*FIELD_NAMES, "client"):
            hint = did_you_mean(name, [*SPELLINGS, *FIELD_NAMES, *others])
            raise PlatformError(f"{owner} has no option {name!r}.{hint}")
    return {SPELLINGS.get(name, name): value for name, value in options.items()}


class RemoteFunction(Task):
    """A function decorated with `@remote`. Calling it is a plain call, in this process."""

    _kind = "remote"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def options(self, **changes: Any) -> RemoteFunction:
        """Return a copy with these options changed."""
        return super().options(**translated(changes))


@overload
def remote(
    platform: Platform | None = None, /, **options: Any
) -> Callable[[Callable[..., Any]], RemoteFunction]: ...
@overload
def remote(function: Callable[..., Any], /, **options: Any) -> RemoteFunction: ...
def remote(first: Any = None, /, **options: Any) -> Any:
    """Give a function `run`, `submit` and `map`. Takes a Platform, options, both or neither."""
    is_function = callable(first) or isinstance(first, classmethod)
    given = options.pop("platform", None if is_function else first)
    client = options.pop("client", None)
    platform = (Platform() if given is None else checked_platform(given)).replace(
        **translated(options)
    )
    decorate = functools.partial(RemoteFunction, platform=platform, client=client)
    return decorate(first) if is_function else decorate
