"""How our own processes end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import NoReturn

from ..spec.errors import DdpwError
from ..spec.messages import say
from ..store.outages import OutageError
from ..store.records import DiskFullError

# When the job folder cannot be written, an exit code is the only message that still gets out.
EXIT_DISK_FULL = 74  # EX_IOERR
EXIT_OUTAGE = 69  # EX_UNAVAILABLE
EXIT_REQUEUE = 75  # EX_TEMPFAIL


def status_for(error: DdpwError) -> int:
    """Return the exit status of a process of ours that cannot go on because of this error."""
    if isinstance(error, OutageError):
        return EXIT_OUTAGE
    return EXIT_DISK_FULL if isinstance(error, DiskFullError) else 1


def exit_with(work: Callable[[], int]) -> NoReturn:
    """Run `work`, print any error, and exit at once with the matching code.

    This skips the interpreter's teardown, which takes a second for nothing once torch is loaded.
    """
    code = 1
    try:
        code = work()
    except DdpwError as error:
        code = status_for(error)
        say(str(error))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)
