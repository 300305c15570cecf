"""Importing the function of an existing sweep, from the code that the sweep runs."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...node.common import project_imports
from ...spec.errors import DdpwError
from ...store.folder import JobFolder
from ...store.pickles import MAIN_NAMES, REIMPORTED_MAIN
from ...store.schema import Code


def _frozen(code: Code, path: str) -> str:
    """Return the snapshot's copy of a file or folder, or the path itself if there is none."""
    if code.snapshot and code.root and Path(path).is_relative_to(code.root):
        copy = Path(code.snapshot, os.path.relpath(path, code.root))
        return str(copy) if copy.exists() else path
    return path


def is_its_script(code: Code, file: str | None) -> bool:
    return bool(code.main_file) and file in (code.main_file, _frozen(code, code.main_file or ""))


def function_of(job: JobFolder) -> Callable[..., Any] | None:
    """Import a sweep's function under the name that its nodes use, or return None if it has none.

    This changes the process's `sys.path` and `__main__`, so it is only for the `ddpw` command.
    """
    code, plan = job.manifest.code, job.manifest.sweep
    if not (plan and plan.signature and plan.signature.reference):
        return None
    name, _, function = plan.signature.reference.partition(":")
    sys.dont_write_bytecode = True  # Nothing may write to a snapshot.
    sys.path[:1] = [_frozen(code, path) for path in code.sys_path]
    sys.argv[:], project_imports.importing_script = job.manifest.argv, True
    try:
        if name in MAIN_NAMES and code.main_file:
            script = _frozen(code, code.main_file)
            project_imports.import_script(script, name := REIMPORTED_MAIN, code.main_module)
        elif name in code.module_files:
            project_imports.import_file(name, _frozen(code, code.module_files[name]))
        found: Callable[..., Any] = getattr(importlib.import_module(name), function)
    except (Exception, SystemExit) as error:
        raise DdpwError(
            f"The function of sweep {job.id} says how to read the values, and importing it here "
            f"failed: {type(error).__name__}: {error}"
        ) from error
    finally:
        project_imports.importing_script = False
    return found
