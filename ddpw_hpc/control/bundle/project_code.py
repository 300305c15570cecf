"""Working out which code a job runs, and which project that belongs to."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ...node.common.project_imports import is_installed
from ...node.payload import python_version
from ...spec.errors import DdpwError, PlatformError, did_you_mean
from ...spec.jobspec import JobSpec
from ...spec.messages import warn
from ...spec.site import LOCAL
from ...store import tree
from ...store.folder import RUNTIME_ENTRY
from ...store.pickles import MAIN_NAMES
from ...store.schema import Code
from . import import_scan, script_operand
from .pickler import TaskPickler
from .used_globals import project_module

_INTERPRETER = re.compile(
    r"python[\d.]*|(ba|z|da)?sh|perl|Rscript|julia|node|ruby|env|uv|torchrun|accelerate|deepspeed"
)
_PROJECT_MARKS = (".git", "ddpw.toml", "pyproject.toml", "requirements.txt")
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".pl", ".R", ".jl", ".js", ".rb")


@dataclasses.dataclass(frozen=True)
class Draft:
    """A job's Code before its project is frozen, with what the snapshot needs to know."""

    code: Code
    anchor: Path | None
    """A folder in the project, or None if the job has no project."""
    needed: list[Path]
    reads_dotenv: bool
    outside: frozenset[str] = frozenset()
    """The modules that the task may import and that are not the project's."""
    keys: Sequence[Path] = ()
    """The files with the keys of the user's credentials, which no snapshot may hold."""


def _added_paths() -> list[str]:
    """Return the entries of `sys.path` that a node's interpreter would not have by itself."""
    paths = (os.path.abspath(path) for path in sys.path if isinstance(path, str))
    own = [
        p
        for p in paths
        if not is_installed(p) and not os.path.exists(os.path.join(p, RUNTIME_ENTRY))
    ]
    return list(dict.fromkeys(path for path in own if os.path.exists(path)))


def for_function(spec: JobSpec, pickler: TaskPickler) -> Draft:
    """Return the Draft for a job whose function `pickler` has pickled."""
    script, search_path = pickler.script, _added_paths()
    loaded = {
        name: project_module(name) for name in sorted(pickler.modules) if name not in MAIN_NAMES
    }
    files = {name: os.path.abspath(m.__file__ or "") for name, m in loaded.items() if m}
    main_file = script.file if pickler.needs_script else None
    entry_file = files.get(pickler.entry.__module__)
    if main_file:
        start = (script.name or "__main__", Path(main_file))
    else:
        start = (pickler.entry.__module__, Path(entry_file)) if entry_file else None  # type: ignore[assignment]
    found = import_scan.scan(
        search_path,
        script=start,
        modules=pickler.modules - {*MAIN_NAMES},
        names=pickler.identifiers,
    )
    if spec.kind == "wrapper" and spec.platform.ipc_groups is not None:
        found.libraries.add("torch")
        found.own_rendezvous = False
    code = Code(
        sys_path=search_path,
        main_file=main_file,
        main_module=script.name if main_file and script.name != "__main__" else None,
        module_files=files,
        python=python_version() if pickler.has_bytecode else None,
    )
    own_script = script.file if script.file and not is_installed(script.file) else None
    is_tool = own_script and Path(own_script).parent == Path(sys.executable).parent
    anchor = entry_file or (None if is_tool else own_script)
    return _complete(code, spec, found, Path(anchor).parent if anchor else Path.cwd())


def for_command(spec: JobSpec, *, away: bool) -> Draft:
    """Return the Draft for a job that runs a script, a module or a program."""
    # The first entry is the folder of whatever script is submitting, not the task's.
    inherited = [path for path in _added_paths() if path != os.path.abspath(sys.path[0])]
    if spec.kind == "command":
        return _for_program(spec, inherited, away)
    name = spec.command[0]
    if spec.kind == "script":
        file = _look_up(spec, name)
        if not file.is_file():
            raise _no_script(name, file, " For a program, put -- before it.")
        code = Code(sys_path=[str(file.parent), *inherited], main_file=str(file))
        found = import_scan.scan(code.sys_path, script=("__main__", file), as_main=True)
        return _complete(code, spec, found, file.parent)
    code = Code(sys_path=[str(source_folder(spec) or Path.cwd()), *inherited])
    own, found = _scan_module(name, code.sys_path)
    same_python = not away and not spec.platform.setup and not spec.platform.interpreter
    if not own and same_python and not importlib.util.find_spec(name.partition(".")[0] or "?"):
        raise DdpwError(f"There is no module {name!r} in {code.sys_path[0]} or in this Python.")
    return _complete(code, spec, found, own.parent if own else Path.cwd())


def _no_script(name: str, file: Path, advice: str) -> DdpwError:
    hint = did_you_mean(file.name, (path.name for path in file.parent.glob(f"*{file.suffix}")))
    return DdpwError(f"There is no script {name}.{hint or advice}")


def _check_script(spec: JobSpec, away: bool) -> None:
    """Refuse a command if the script that it gives to an interpreter is certain to be missing."""
    name, platform = script_operand.find(spec.command), spec.platform
    if not name or "{" in name or (file := _look_up(spec, name)).exists() or shutil.which(name):
        return
    options = " ".join(platform.slurm_additional_parameters)
    is_moved = platform.template or "container" in options or "chdir" in options
    may_be_made = platform.setup or platform.after
    is_ours = platform.target == LOCAL and not platform.interpreter
    is_theirs = not is_ours if os.path.isabs(name) else away and platform.source is False
    if not (is_moved or may_be_made or is_theirs):
        raise _no_script(name, file, f" It was looked for as {file}.")


def _scan_module(name: str, search_path: list[str]) -> tuple[Path | None, import_scan.Findings]:
    """Return the file that `python -m name` runs, if that is a project's, and what it imports."""
    own = import_scan.locate(f"{name}.__main__", search_path) or import_scan.locate(
        name, search_path
    )
    module = f"{name}.__main__" if own and own.name == "__main__.py" else name
    script, package = (module, own) if own else None, module.rpartition(".")[0]
    return own, import_scan.scan(search_path, script=script, as_main=True, modules=[package])


def _for_program(spec: JobSpec, inherited: list[str], away: bool) -> Draft:
    scripts, words = _named_scripts(spec, away), spec.command
    _check_script(spec, away)
    script = next(iter(scripts.values()), None)
    anchor, found = script and script.parent, import_scan.Findings()
    is_interpreted = bool(_INTERPRETER.fullmatch(os.path.basename(words[0])))
    runs_python = bool(script and script.suffix == ".py")
    if script and runs_python:
        search_path = [str(script.parent), *inherited]
        found = import_scan.scan(search_path, script=("__main__", script), as_main=True)
    elif is_interpreted and not script and "-m" in words[:-1]:
        start = str(source_folder(spec) or Path.cwd())
        own, found = _scan_module(words[words.index("-m") + 1], [start, *inherited])
        anchor, runs_python = own and own.parent, True
    if not anchor and _may_use_folder(spec, away):
        anchor = Path.cwd()
    # Only the files count, because a command's ranks are not forked from an interpreter of ours.
    files = found.files | {f"{position}.": path for position, path in scripts.items()}
    found = import_scan.Findings(files, found.libraries & {"dotenv"}, outside=found.outside)
    positions = {str(position): str(path) for position, path in scripts.items()}
    return _complete(Code(scripts=positions, runs_python=runs_python), spec, found, anchor)


def _may_use_folder(spec: JobSpec, away: bool) -> bool:
    """Whether a program is likely to use the working directory as a project.

    `make train` does, but `nvidia-smi` must not copy whatever folder it was typed in.
    """
    root = tree.project_root(Path.cwd())
    if any((root / mark).exists() for mark in _PROJECT_MARKS):
        return True
    if away or tree.is_catch_all(root):
        return False
    words = (part for word in spec.command for part in re.split(r"[\s=;]", word))
    names = (word for word in words if word and not os.path.isabs(word))
    return any(map(os.path.isfile, ("Makefile", *names)))


def source_folder(spec: JobSpec) -> Path | None:
    source = spec.platform.source
    if isinstance(source, bool):
        return None
    folder = Path(source).expanduser().resolve()
    if not folder.is_dir():
        raise PlatformError(f"source must be a folder, True or False, and {source!r} is no folder.")
    return folder


def _look_up(spec: JobSpec, name: str) -> Path:
    """Resolve a file's name, trying the `source` folder first, because the job starts there."""
    source = source_folder(spec)
    inside = source / name if source else None
    return (inside if inside and os.path.isfile(inside) else Path(name)).resolve()


def _is_program(name: str, spec: JobSpec) -> bool:
    path, python = spec.platform.env.get("PATH"), spec.platform.interpreter
    beside = os.path.dirname(os.path.expanduser(python)) if python and path is None else ""
    return bool(shutil.which(name, path=path) or shutil.which(name, path=beside))


def _named_scripts(spec: JobSpec, away: bool) -> dict[int, Path]:
    """Return the project's files that a command runs, keyed by their position in it.

    That is the program if it is given by path, or else the script that follows an interpreter.
    """
    program, platform = spec.command[0], spec.platform
    if "/" in program and (file := _look_up(spec, program)).is_file():
        if not os.access(file, os.X_OK):
            raise DdpwError(f"{program} is not executable. Run `chmod +x {program}`.")
        with open(file, "rb") as content:
            is_script = content.read(2) == b"#!"
        # Leave binaries and a virtual environment's tools in place, because they find their
        # libraries and their environment by their own location.
        elsewhere = (away or not is_script) and os.path.isabs(program)
        if not elsewhere and not (Path(program).parent.parent / "pyvenv.cfg").exists():
            return {0: file}
    elif not platform.setup and not _is_program(program, spec):
        hint = f" Did you mean ./{program}?" if os.path.isfile(program) else ""
        only_on_nodes = platform.target != LOCAL and not hint and not program.startswith(".")
        if not only_on_nodes:
            if os.path.isfile(f"{program}.py"):
                hint = f" Did you mean {program}.py?"
            elif ".py:" in program:
                hint = " FILE.py:FUNCTION is for `ddpw sweep`."
            raise DdpwError(f"There is no program {program!r}.{hint}")
    if _INTERPRETER.fullmatch(os.path.basename(program)):
        for position, word in enumerate(spec.command):
            if word.endswith(_SCRIPT_SUFFIXES) and os.path.isfile(_look_up(spec, word)):
                return {position: _look_up(spec, word)}
    return {}


def _complete(code: Code, spec: JobSpec, found: import_scan.Findings, anchor: Path | None) -> Draft:
    """Add the scan's findings to `code`, for the project around `anchor`, if any."""
    for name in spec.platform.preload:
        if import_scan.locate(name, code.sys_path):
            raise PlatformError(
                f"preload names {name!r}, which is the project's own code. That is imported in "
                "each rank, with the rank's environment set: list installed libraries only."
            )
    code = dataclasses.replace(
        code,
        own_modules=sorted({name.partition(".")[0] for name in found.files} - {"__main__"}),
        preload=found.preload(),
        warm_up=found.warm_up(),
        fresh_because=found.fresh_because,
        own_rendezvous=found.own_rendezvous or any("tcp://" in word for word in spec.command),
    )
    _warn_of_other_checkout(found.files, source_folder(spec) or tree.project_root(Path.cwd()))
    needed = [*found.files.values(), *map(Path, code.module_files.values())]
    needed = [file.resolve() for file in needed]
    return Draft(code, anchor, needed, "dotenv" in found.libraries, frozenset(found.outside))


def _warn_of_other_checkout(files: dict[str, Path], root: Path) -> None:
    """Warn of each package that the project at `root` has, and Python finds in another place."""
    for name, file in files.items():
        if name.isidentifier() and file.name == "__init__.py":
            used, places = file.resolve().parent, (root / name, root / "src" / name)
            own = next((place for place in places if (place / file.name).exists()), None)
            if own and not str(used).endswith(str(own)) and used != own.resolve():
                warn(
                    f"Python imports {name} from {used}, and not from {own}, so the job does too. "
                    f"To run this checkout, install it, or put {own.parent} first on PYTHONPATH."
                )
