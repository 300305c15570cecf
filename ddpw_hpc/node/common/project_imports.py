"""Making `import` find the project's code in its snapshot."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from ...store.folder import JobFolder
from ...store.pickles import REIMPORTED_MAIN
from ...view import building, git_questions, imports, named_files, paths
from . import library_folders, startup
from .import_hooks import when_imported as when_imported

importing_script = False
"""True while a rank imports the user's code, when submitting would start the job over again."""


_LIB = os.path.dirname(os.path.dirname(os.__file__))
_STANDARD_LIBRARY = tuple(os.path.join(lib, "python") for lib in (_LIB, os.path.realpath(_LIB)))


def is_installed(path: str) -> bool:
    """Whether a path belongs to an interpreter or a library, which may lie inside a project."""
    in_site = "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"
    return in_site or path.startswith(_STANDARD_LIBRARY) or library_folders.holds(path)


@functools.cache
def frozen(job: JobFolder, path: str) -> str:
    """Return where the job finds what the caller had at `path`."""
    code = job.manifest.code
    if code.root and code.snapshot and not is_installed(path):
        real = Path(os.path.realpath(path))
        for form in (Path(path), real):
            if form.is_relative_to(code.root):
                return str(frozen_root(job) / form.relative_to(code.root))
    return path


@functools.cache
def frozen_root(job: JobFolder) -> Path:
    """Return the job's stand-in for the project's root: its own copy, or the root in its view."""
    code = job.manifest.code
    return job.work if code.own_copy else Path(f"{building.base_of(job)}{code.root}")


view_of = functools.cache(building.of)


def editable_tables() -> list[dict[str, str]]:
    """Return the package locations that the import hooks of editable installs look up.

    This covers the hooks of setuptools and of editables.
    """
    tables = [
        getattr(m, "MAPPING", {})
        for n, m in list(sys.modules.items())
        if n.startswith("__editable__")
    ]
    return tables + [getattr(finder, "_redirections", {}) for finder in sys.meta_path]


def outside_paths(job: JobFolder) -> list[str]:
    """Return the entries of the caller's `sys.path` that are not the project's.

    Libraries may be installed there.
    """
    code = job.manifest.code
    return [path for path in code.sys_path[1:] if code.snapshot and frozen(job, path) == path]


def add_outside_paths(job: JobFolder) -> None:
    sys.path[1:1] = [path for path in outside_paths(job) if path not in sys.path]


@functools.cache
def _redirection(job: JobFolder) -> tuple[list[str], str, list[tuple[dict[str, str], str, str]]]:
    """Return the new `sys.path`, the new PYTHONPATH, and the editable installs' new entries."""
    runtime = job.manifest.runtime
    own = [frozen(job, path) for path in job.manifest.code.sys_path]
    search_path = [*own[:1], runtime, *own[1:], *(frozen(job, path) for path in sys.path)]
    moved = [new for path in sys.path if path and (new := frozen(job, path)) != path]
    entries = ((table, name, path) for table in editable_tables() for name, path in table.items())
    edits = [
        (table, name, new) for table, name, path in entries if (new := frozen(job, path)) != path
    ]
    moved += [os.path.dirname(new.removesuffix("/__init__.py")) for _, _, new in edits]
    inherited = [frozen(job, p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    variable = os.pathsep.join(dict.fromkeys([runtime, *inherited, *moved]))
    return list(dict.fromkeys(search_path)), variable, edits


@functools.cache
def _compiled(path: str) -> CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


@functools.cache
def _frozen_names(job: JobFolder) -> set[str]:
    """Return the files in a job's view that are frozen, and the folders that they lie in."""
    names = set(building.listing_of(job)[0]) if view_of(job) else set()
    folders = names
    while folders := {os.path.dirname(name) for name in folders} - {""}:
        names = names | folders
    return names


def work_ahead(job: JobFolder) -> None:
    """Do once, in the agent, what each rank would otherwise repeat. No project code runs."""
    _frozen_names(job)
    PathFinder.find_spec("?", _redirection(job)[0])  # This lists each folder, for all ranks.
    if script := job.manifest.code.main_file:
        with suppress(Exception):  # The rank will meet the same error, and report it.
            _compiled(frozen(job, script))


def use_snapshot(job: JobFolder) -> None:
    """Point this interpreter, and any that it starts, at the snapshot."""
    sys.path[:], os.environ["PYTHONPATH"], edits = _redirection(job)
    for table, name, path in edits:
        table[name] = path
    # A project's `profile.py` must win over the standard one that torch has imported already.
    for name in job.manifest.code.own_modules:
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and is_installed(origin):
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]


def enter_view(job: JobFolder, words: list[str]) -> list[str]:
    """Put this interpreter, and any that it starts, inside the job's view, if it has one.

    Return the command line `words`, changed so that the files they name are read as submitted.
    """
    if view := view_of(job):
        words = [*words[:1], *named_files.with_frozen_files(view, _frozen_names(job), words[1:])]
        os.environ[paths.VARIABLE] = view.encode()
        startup.offer()
        if repository := job.manifest.code.git_folder:
            git_questions.offer(view, repository)
        imports.enter(view, when_imported)
    return words


def import_script(path: str, name: str, module_name: str | None = None) -> ModuleType:
    """Run a script as the module `name`, which also becomes `__main__`."""
    module = ModuleType(name)
    module.__file__, module.__loader__ = path, SourceFileLoader(name, path)
    if module_name:
        module.__spec__ = importlib.util.spec_from_file_location(module_name, path)
        module.__package__ = module_name.rpartition(".")[0]
    sys.modules["__main__"] = sys.modules[REIMPORTED_MAIN] = module
    exec(_compiled(path), vars(module))
    return module


def import_file(name: str, path: str) -> None:
    """Import a module that the caller had, even if it was loaded by path and not by name."""
    top = name.partition(".")[0]
    if name in sys.modules or top in sys.modules or importlib.util.find_spec(top):
        importlib.import_module(name)
        return
    spec = ModuleSpec(name, SourceFileLoader(name, path), origin=path)
    spec.has_location = True
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(top, ModuleType(top))  # pickle imports the top package first.
    SourceFileLoader(name, path).exec_module(module)
