"""How our own processes end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import NoReturn

from ..spec.errors import DdpwError
from ..spec.messages import say
from ..store.records import DiskFullError

# With the disk full, an exit code is the only message that still gets out. This is EX_IOERR.
EXIT_DISK_FULL = 74
EXIT_REQUEUE = 75  # EX_TEMPFAIL


def exit_with(work: Callable[[], int]) -> NoReturn:
    """Run `work`, print any error, and exit at once with the matching code.

    This skips the interpreter's teardown, which takes a second for nothing once torch is loaded.
    """
    code = 1
    try:
        code = work()
    except DdpwError as error:
        code = EXIT_DISK_FULL if isinstance(error, DiskFullError) else 1
        say(str(error))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)
