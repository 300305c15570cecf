"""Recording at submission how a job was started, and how its code differs from its commit.

Only the names of the files are recorded, because the snapshot has their content. `ddpw diff` makes
the patch when it is asked for, so that a submission pays for one call to git.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...machine import redaction, secrets
from ...machine.secret_forms import SHORTEST_PART, as_stored
from ...node.common.project_imports import is_installed
from ...spec.errors import PlatformError
from ...spec.jobspec import JobSpec, innermost
from ...store import history, records, tree
from ...store.folder import JobFolder
from ...store.history import Origin
from ...store.home import Home
from ...store.schema import Code
from ...view import file_kinds
from . import freezing, repository, secret_files
from .project_code import Draft
from .repository import Repository, folders_of, git

LARGEST_SHOWN = 10**6
_MOST_COPIES = 200
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno")


def freeze(draft: Draft, spec: JobSpec, job: JobFolder, home: Home, *, away: bool) -> Code:
    """Make a job's snapshot, record its Origin, and return its Code."""
    code, selected = freezing.freeze(draft, spec, job, home, away=away)
    if code.snapshot and not selected:  # It shares the snapshot of the job that submits it.
        outer = history.origin_of(JobFolder(Path(os.environ["DDPW_JOB_DIR"])))
        call = _call(spec, _secret_values(spec))
        records.write(job.path / history.ORIGIN, dataclasses.replace(outer or Origin([]), **call))
        return code
    root = selected.root if selected else tree.project_root((draft.anchor or Path.cwd()).resolve())
    return _record(spec, job, code, root, selected or draft.needed)


def in_process(spec: JobSpec, job: JobFolder) -> Code:
    """Record the Origin of a job that runs inside its caller, and return its Code."""
    name = getattr(innermost(spec.function or print), "__module__", "")
    own = (_file_of(sys.modules.get(module)) for module in (name, "__main__"))
    file = next((file for file in own if file and not is_installed(file)), None)
    root = tree.project_root(Path(file).resolve().parent if file else Path.cwd())
    loaded = (_file_of(module) for module in list(sys.modules.values()))
    inside = {file for file in loaded if file.startswith(f"{root}/") and not is_installed(file)}
    return _record(spec, job, Code(), root, [*map(Path, inside), Path(file or root).resolve()])


def _file_of(module: object) -> str:
    """Return a module's file, without waking a module that loads itself on first use."""
    with suppress(AttributeError, TypeError):
        file = object.__getattribute__(module, "__dict__").get("__file__")
        return file if isinstance(file, str) else ""
    return ""


def _secret_values(spec: JobSpec) -> list[str]:
    values: list[str] = []
    for name, reference in spec.platform.secrets.items():
        with suppress(PlatformError):  # It may exist on the node alone.
            values += secrets.resolve({name: reference}, os.getcwd()).values()
    return values


def _call(spec: JobSpec, values: list[str]) -> dict[str, Any]:
    """Return the caller's command line and the function's arguments, without secrets."""
    mask = secrets.Mask(values)
    is_ours = os.path.basename(sys.argv[0] if sys.argv else "") == "ddpw"
    program, *words = (sys.argv if is_ours else sys.orig_argv) or ["python"]
    command = redaction.in_words([os.path.basename(program), *map(mask.text, words)])
    names: list[str] = []
    with suppress(TypeError, ValueError):
        found = inspect.signature(spec.function or print).parameters.values() if spec.args else ()
        names = [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = names if spec.kind == "remote" else []  # A wrapped task gets its ranks first.
    named = {names[i] if i < len(names) else f"arg{i + 1}": v for i, v in enumerate(spec.args)}
    arguments = {name: _plain(value, mask) for name, value in {**named, **spec.kwargs}.items()}
    return {"command": command, "arguments": redaction.in_value(arguments)}


def _plain(value: Any, mask: secrets.Mask, depth: int = 0) -> Any:
    """Return an argument as plain data, or its type if it is large or of another kind.

    No `repr` is called, because that of a model or a data set may be slow, or hold a secret.
    """
    if dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace"):
        value = getattr(value, "__dict__", value)
    if isinstance(value, dict) and depth < 4 and len(value) <= 200:
        return {str(key): _plain(item, mask, depth + 1) for key, item in value.items()}
    if type(value) in (list, tuple) and depth < 4 and len(value) <= 20:
        return [_plain(item, mask, depth + 1) for item in value]
    if isinstance(value, str | Path):
        return mask.text(str(value)[:1000])
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**64):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return f"<{type(value).__name__}>"


def _record(
    spec: JobSpec, job: JobFolder, code: Code, root: Path, files: tree.Tree | list[Path]
) -> Code:
    """Write the Origin. `files` are the snapshot's, or else those that the task is known to use."""
    top, values = tree.project_root(root), _secret_values(spec)
    top = top if repository.is_repository(top) else root
    prefix = "" if top == root else f"{root.relative_to(top)}/"
    if isinstance(files, tree.Tree) and code.commit:
        state = (code.snapshot, code.commit, code.branch, frozenset(files.tracked[""]))
        commit, branch, touched, no_commit = _status_in(top, state)
    else:
        commit, branch, touched, no_commit = _status(top, prefix)
    if isinstance(files, tree.Tree):
        held = list(files.files)
        new, ignored = _untracked(top, prefix, files)
    else:
        used = [str(f.relative_to(root)) for f in files if f.is_relative_to(root) and f != root]
        others = ("--literal-pathspecs", "ls-files", "-zo", "--exclude-standard", "--", *used)
        listed = git(root, *others) if commit and used else None
        new, ignored = [name for name in os.fsdecode(listed or b"").split("\0") if name], []
        held = [*touched, *new]
    deleted = [name for name in touched if not os.path.lexists(root / name)]
    changed = sorted({*touched, *new} - {*deleted}) if commit else []
    private = dict.fromkeys(ignored, "git ignores it")
    if values:
        holders = _holders(Path(code.snapshot or root), held, values)
        holders += _committed_holders(root, commit, touched, values)
        private |= dict.fromkeys(holders, "it holds the value of one of the job's secrets")
    if not code.snapshot:
        _copy(root, [name for name in changed if name not in private], job.path / history.COPIES)
    origin = Origin(
        **_call(spec, values),
        repository=str(top) if commit else None,
        prefix=prefix,
        no_commit=no_commit,
        changed=changed,
        deleted=deleted,
        private=private,
    )
    records.write(job.path / history.ORIGIN, origin)
    return dataclasses.replace(code, commit=commit, branch=branch)


def _status(top: Path, prefix: str) -> tuple[str | None, str | None, list[str], str]:
    """Return the commit, the branch, the tracked files that differ, and why there is no commit."""
    if not repository.is_repository(top):
        return None, None, [], f"{top} is not in a git repository"
    options = ("--no-optional-locks", "--literal-pathspecs")
    if (answer := git(top, *options, *_STATUS, "-z", "--", prefix or ".")) is None:
        why = f"`git status` failed in {top}" if shutil.which("git") else "git is not installed"
        return None, None, [], why
    lines = os.fsdecode(answer).split("\0")
    heads = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    if heads["branch.oid"] == "(initial)":
        return None, None, [], f"the git repository {top} had no commit yet"
    # The path is the ninth field of a changed file, and the eleventh of one with a conflict.
    fields = {"1 ": 8, "u ": 10}
    paths = [line.split(" ", fields[line[:2]])[-1] for line in lines if line[:2] in fields]
    branch = None if heads["branch.head"] == "(detached)" else heads["branch.head"]
    return heads["branch.oid"], branch, [path.removeprefix(prefix) for path in paths], ""


@functools.lru_cache(maxsize=1)
def _status_in(top: Path, state: object) -> tuple[str | None, str | None, list[str], str]:
    """Return `_status`, and ask git only once for a loop that submits the same snapshot."""
    return _status(top, "")


def _untracked(top: Path, prefix: str, selected: tree.Tree) -> tuple[list[str], list[str]]:
    """Return which of a snapshot's files are new, and which are ignored."""
    names, known = list(selected.files), dict[str, bool]()
    if not prefix:  # The walk has asked git about most files already.
        names = [name for name in names if name not in selected.tracked[""]]
        names = [name for name in names if selected.tracked[""].isdisjoint(folders_of(name))]
        verdicts = {"small": False, "ignored, but small": True}
        known = {n: verdicts[why] for n in names if (why := selected.reasons[n]) in verdicts}
    if rest := [name for name in names if name not in known]:
        with closing(Repository(top)) as project:
            for name in rest:  # Git lists a submodule like a file.
                if project.tracked.isdisjoint([prefix + name, *folders_of(prefix + name)]):
                    known[name] = project.ignores(prefix + name, False)
    return [name for name in known if not known[name]], [name for name in known if known[name]]


def _forms(values: list[str]) -> set[bytes]:
    parts = {part for value in values for part in (value, *value.splitlines())}
    return {form for part in parts if len(part) >= SHORTEST_PART for form in as_stored(part)}


def _holders(folder: Path, names: Iterable[str], values: list[str]) -> list[str]:
    found, forms = [], _forms(values)
    for name in names:
        with suppress(OSError), open(f"{folder}/{name}", "rb", buffering=0) as file:
            if any(map(file.read(LARGEST_SHOWN).__contains__, forms)):
                found.append(name)
    return found


def _committed_holders(
    root: Path, commit: str | None, touched: list[str], values: list[str]
) -> list[str]:
    """Return the changed files that held a secret in the commit, which a patch would show."""
    patterns = b"\n".join(form for form in _forms(values) if b"\n" not in form)
    if not (commit and touched and patterns):
        return []
    search = ("--literal-pathspecs", "grep", "-lzF", "-f", "-", commit, "--")
    answer = git(root, *search, *touched if len(touched) < 1000 else ".", feed=patterns)
    return [hit.partition(":")[2] for hit in os.fsdecode(answer or b"").split("\0") if hit]


def is_named_as_secret(path: str) -> bool:
    """Whether a file's name, or that of a folder above it, says that it holds secrets."""
    is_suspect = not file_kinds.is_code(path) and secret_files.may_be_secret(os.path.basename(path))
    return is_suspect or any(map(secret_files.is_secret, path.split("/")))


def _copy(root: Path, names: list[str], folder: Path) -> None:
    """Keep the changed files of a job without a snapshot, as far as `ddpw diff` shows them."""
    for name in sorted(names, key=lambda name: not file_kinds.is_source(name))[:_MOST_COPIES]:
        source = root / name
        with suppress(OSError):
            is_small = source.is_file() and source.stat().st_size <= LARGEST_SHOWN
            if is_small and not source.is_symlink() and not is_named_as_secret(name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder / name)
