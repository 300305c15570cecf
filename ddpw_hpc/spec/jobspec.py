"""JobSpec: what to run, and on which Platform."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .platform import Platform

if TYPE_CHECKING:
    from ..control.client import Client

Kind = Literal["wrapper", "remote", "script", "module", "command", "allocation"]
INJECTED = ("global_rank", "local_rank", "group", "platform")
"""The keywords that `@wrapper` passes to a function that takes them."""


@dataclass(frozen=True)
class JobSpec:
    """A task with its arguments, and the Platform to run it on."""

    platform: Platform
    """Where the job runs, and what it needs."""
    kind: Kind
    """A function under `@wrapper` or `@remote`, a script, a module, a program, or no task."""
    function: Callable[..., Any] | None = None
    """The function to call, for the kinds `wrapper` and `remote`."""
    args: tuple[Any, ...] = ()
    """The function's positional arguments."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    """The function's keyword arguments."""
    command: tuple[str, ...] = ()
    """For the other kinds: the script, module or program, then its arguments."""
    client: Client | None = None
    """The Client whose configuration and job store to use. None means the default ones."""

    @property
    def name(self) -> str:
        """The job's name: that of the Platform, or else that of the function or command."""
        if self.platform.name:
            return self.platform.name
        if self.function is None:
            name = os.path.basename(self.command[0]).removesuffix(".py")
        else:
            function = innermost(self.function)
            name = getattr(function, "__name__", type(function).__name__).strip("<>")
        return "".join(c if c.isprintable() else "_" for c in name) or "job"


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the callable inside any layers of `functools.partial`."""
    while isinstance(function, functools.partial):
        function = function.func
    return function
