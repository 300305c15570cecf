"""Making any Python of a job take the project's scripts and modules from the view."""

from __future__ import annotations

import os
import posix
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any

from . import calls
from .paths import View


def enter(view: View, when_imported: calls.Call) -> None:
    """Put this interpreter inside the view. `when_imported` calls back with a module."""
    calls.redirect(view, when_imported)
    _note_edited_modules(view)
    if view.is_followed:
        _find_modules_in(view)


def _held(view: View, path: str) -> str | None:
    """Return the view's frozen copy of a file or folder in the project, if it has one."""
    original = path if view.original(path) else os.path.realpath(path)
    if not view.in_project(original) or view.original(original):
        return None
    return (
        view.base + original if view.find(original).is_held and view.is_frozen(original) else None
    )


def _find_modules_in(view: View) -> None:
    """Look in the view for what `sys.path` has in the project, such as the working directory."""
    usual = sys.path_hooks[-1]

    def finder_for(entry: str) -> Any:
        if held := _held(view, entry):
            return usual(held)
        raise ImportError(entry)

    sys.path_hooks.insert(0, finder_for)
    for entry in [entry for entry in sys.path_importer_cache if view.in_project(entry)]:
        del sys.path_importer_cache[entry]


def _note_edited_modules(view: View) -> None:
    """Note each module that is not frozen, and has changed since the submission."""
    get_code = SourceFileLoader.get_code

    def noting(loader: SourceFileLoader, name: str) -> Any:
        path = os.fspath(loader.path)
        if "-packages/" not in path and not path.startswith(sys.base_prefix + "/lib"):
            original = view.original(path)
            if not original or not view.find(original).is_held:
                _note_reading(view, original or path)
        return get_code(loader, name)

    SourceFileLoader.get_code = noting  # type: ignore[assignment, method-assign]


def _note_reading(view: View, path: str) -> None:
    with suppress(OSError):
        view.note_reading(os.path.abspath(path), posix.stat(path))


def enter_at_start(encoded: str, when_imported: calls.Call) -> None:
    """Enter the view as an interpreter starts. It starts again if its script has a frozen copy."""
    view = View.decode(encoded)
    script = sys.argv[0] if getattr(sys, "argv", None) else ""
    if script and not script.startswith("-") and os.path.isfile(script):
        if view.is_followed and (held := _held(view, script)):
            options = sys.orig_argv[: -len(sys.argv)]
            os.execv(sys.executable, [*options, held, *sys.argv[1:]])
        if not view.original(os.path.abspath(script)):
            _note_reading(view, script)
    enter(view, when_imported)
