"""Every error that ddpw_hpc raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


class DdpwError(Exception):
    """The base of all our errors. Its message is meant to be shown as it is."""


class PlatformError(DdpwError, ValueError):
    """A Platform, or something given with it, is not valid."""


class ArgumentTypeError(DdpwError, TypeError):
    """An argument is of the wrong type."""


class NoGPUError(DdpwError, ValueError, RuntimeError):
    """This process has no GPU that torch can start."""


class JobNotFoundError(DdpwError, LookupError):
    """No job, or more than one, matches an id, prefix, name or Slurm id."""


class WaitTimeoutError(DdpwError, TimeoutError):
    """The caller's own wait ran out. The job goes on."""


class StoreError(DdpwError):
    """A job folder cannot be read or written."""


class UnreachableError(DdpwError, ConnectionError):
    """A host does not answer now. What runs there goes on."""


class LoginError(UnreachableError):
    """A host answers, but a retry will not help, because its key, ours or its Python is wrong."""


class ProviderError(DdpwError):
    """A provider of rented GPUs refused, or did not answer. The message names the cause."""


class UnschedulableError(DdpwError):
    """No target can run the job. `reasons` says why, by target."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__(dict(reasons))
        self.reasons = dict(reasons)

    def __str__(self) -> str:
        return "\n".join(f"Cannot run on {name!r}: {why}" for name, why in self.reasons.items())


class RemoteError(DdpwError):
    """A job or a sweep did not complete. The task's own exception, if any, is `__cause__`."""

    def __init__(
        self,
        message: str,
        *,
        rank: int | None = None,
        host: str | None = None,
        traceback: str = "",
        job: Any = None,
        sweep: Any = None,
        failed: Iterable[int] = (),
    ) -> None:
        super().__init__(message)
        self.rank = rank
        self.host = host
        self.traceback = traceback
        self.job = job
        self.sweep = sweep
        self.failed = list(failed)
        """For a sweep: the indices of the trials that did not complete."""


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the nearest choice, or "" if none is near."""
    import difflib

    options = list(choices)
    near = difflib.get_close_matches(word, options, n=1, cutoff=cutoff)
    near = near or [option for option in options if len(word) > 2 and word in option]
    return f" Did you mean {near[0]!r}?" if near else ""
