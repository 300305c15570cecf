"""Sending `breakpoint()` and `pdb.set_trace()` to our debugger. Any Python of a job loads this."""

from __future__ import annotations

import os
import sys

from .import_hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _debugger() -> Any:
    return __import__("ddpw_hpc.node.common.debugger", fromlist=["pause"])


def _set_trace(*arguments: Any, header: str | None = None, **options: Any) -> None:
    if header:
        print(header, file=sys.stderr)
    _debugger().pause(sys._getframe(1))


def redirect() -> None:
    """Replace `pdb.set_trace`, which `breakpoint()` calls unless PYTHONBREAKPOINT names another."""
    if sys.platform == "linux":
        when_imported("pdb", lambda pdb: vars(pdb).update(set_trace=_set_trace))


def examine(error: BaseException) -> None:
    """If the job sets `pdb`, wait for a debugger at an exception that nothing has caught."""
    if "DDPW_PDB" in os.environ and isinstance(error, Exception) and sys.platform == "linux":
        sys.stderr.flush()
        _debugger().post_mortem(error.__traceback__)


def examine_at_exit() -> None:
    """Do that in a Python that a rank has started, after the traceback is printed."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        usual(kind, error, traceback)
        examine(error)

    if "DDPW_PDB" in os.environ:
        sys.excepthook = hook
