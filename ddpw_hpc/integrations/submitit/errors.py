"""The exceptions that programs written for submitit expect."""

from __future__ import annotations

import functools
import sys
from typing import Any, TypeVar, cast

from ...spec.errors import DdpwError

E = TypeVar("E", bound=DdpwError)


class UncompletedJobError(DdpwError, RuntimeError):
    """A job has ended without a result."""


class FailedJobError(UncompletedJobError):
    """A job's task has raised an exception, or has run out of time."""


class FailedSubmissionError(DdpwError, RuntimeError):
    """A job could not be submitted."""


def error_of(kind: type[E], message: str) -> E:
    """Return an error that is also of submitit's own class of that name, if that is imported.

    A program may still say `from submitit.core.utils import FailedJobError` somewhere.
    """
    theirs = getattr(sys.modules.get("submitit.core.utils"), kind.__name__, None)
    return cast(E, _both(cast(Any, kind), theirs)(message)) if theirs else kind(message)


@functools.cache
def _both(ours: Any, theirs: Any) -> type:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return error_of, (ours, str(error))

    return type(ours.__name__, (ours, theirs), {"__module__": __name__, "__reduce__": reduce})
