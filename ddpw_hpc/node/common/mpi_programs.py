"""Recognising an MPI program, whose ranks would each be alone in a world of one.

MPI learns its world from the launcher that starts each process, and ddpw is not such a launcher.
"""

from __future__ import annotations

import ast
import functools
import mmap
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...machine import slurm_job
from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...spec.platform import Platform
from ...store.folder import Launch
from .project_imports import frozen, is_installed

_PYTHON = re.compile(r"python[\d.]*")
_SHELL = re.compile(r"(ba|z|da|k)?sh")
_LAUNCHER = re.compile(r"(mpirun|mpiexec)\b.*|srun|orterun|prterun|horovodrun")
_PREFIX = re.compile(
    r"\w+=.*|if|then|else|do|!|\{|env|exec|time|nice|nohup|timeout|stdbuf|numactl|taskset|nsys|ncu"
    r"|rocprof.*|perf|gdb|valgrind|strace|uv|pixi|conda|apptainer|singularity",
    re.DOTALL,
)
"""The words after which a command's real program comes."""
_SIGNS_OF_LAUNCHER = ("PMI_RANK", "PMIX_RANK", "I_MPI_PMI_LIBRARY")
_LARGEST_SCRIPT, _DEEPEST = 1 << 20, 4


def has_launcher() -> bool:
    """Whether srun has offered MPI a world in which this process has a place."""
    return slurm_job.in_step() and any(name in os.environ for name in _SIGNS_OF_LAUNCHER)


def would_be_alone(platform: Platform, *, as_slurm_tasks: bool) -> bool:
    """Whether the job has several ranks that MPI would not join, although they are meant as one.

    `as_slurm_tasks` says that each rank has a Slurm task to itself, and srun offers MPI a world.
    """
    return platform.world_size > 1 and not platform.independent_mpi and not as_slurm_tasks


def explanation(what: str, platform: Platform) -> str:
    """Return why a job is refused. `what` is a clause such as `./a.out is linked to MPI`."""
    ranks = platform.world_size
    return (
        f"{what}, and ddpw does not start an MPI world, so each of the {ranks} ranks would be "
        f"rank 0 of 1. For one world, let MPI's launcher start the ranks: `srun --mpi=pmix -n "
        f"{ranks} ddpw run ...` (or --mpi=pmi2) on Slurm, or `ddpw run --procs 1 -- mpiexec -n "
        f"{ranks} ...` on one node. If separate copies are meant, set independent_mpi=true."
    )


def find(words: Sequence[str], depth: int = 0) -> Iterator[tuple[str, bool]]:
    """Yield each use of MPI that a command line shows, and whether it is certain to be reached."""
    prefixed = False
    for position, word in enumerate(words if depth <= _DEEPEST else ()):
        name, rest = os.path.basename(word), words[position + 1 :]
        if _LAUNCHER.fullmatch(name):
            return
        if _PREFIX.fullmatch(word) or _PREFIX.fullmatch(name):
            prefixed |= "=" not in word and word not in ("if", "then", "else", "do", "!", "{")
        elif _PYTHON.fullmatch(name):
            yield from _in_python_arguments(rest)
            return
        elif _SHELL.fullmatch(name):
            given = next((word for word in rest if not word.startswith("-")), "")
            inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in rest)
            yield from _in_shell(given if inline else _text(given), depth)
            return
        elif program := shutil.which(word):
            yield from _in_program(word, program, depth)
            return
        elif not prefixed:
            return


def _text(path: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, errors="replace", encoding="utf-8") as file:
                return file.read(_LARGEST_SCRIPT)
    return ""


def _in_program(word: str, path: str, depth: int) -> Iterator[tuple[str, bool]]:
    try:
        with open(path, "rb") as file:
            start = file.readline(200)
    except OSError:
        return
    if start.startswith(b"\x7fELF"):
        if _is_linked(path):
            yield f"{word} is linked to MPI", True
    elif start.startswith(b"#!") and b"python" in start:
        yield from in_python(path, word)
    elif re.match(rb"#!.*sh\b", start):
        yield from _in_shell(_text(path), depth)


@functools.cache
def _is_linked(path: str) -> bool:
    """Whether a binary loads an MPI library, or has one built in."""
    with suppress(OSError, subprocess.TimeoutExpired):
        listed = subprocess.run(["ldd", path], capture_output=True, timeout=30).stdout
        if b"=>" in listed:
            return bool(re.search(rb"^\s*(\S*/)?libmpi(ch)?[._]", listed, re.MULTILINE))
    with (
        suppress(OSError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(b"MPI_Init") >= 0
    return False


def _in_shell(text: str, depth: int) -> Iterator[tuple[str, bool]]:
    commands: dict[str, tuple[str, ...]] = {}
    for line in text.replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split, words = True, []
        with suppress(ValueError):  # A quotation goes on in the next line.
            for token in (*lexer, ";"):
                if token.strip(";&|()"):
                    words.append(os.path.expandvars(token))
                else:
                    commands[" ".join(words)], words = tuple(words), []
    for command in commands.values():
        yield from find(command, depth + 1)


def _in_python_arguments(arguments: Sequence[str]) -> Iterator[tuple[str, bool]]:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before == "-c":
            yield from _in_source(word, "The code after -c", Path(), set())
        elif before == "-m" and word.partition(".")[0] == "mpi4py":
            yield f"{word} is part of mpi4py", True
        elif before == "-m":
            yield from in_python(word.replace(".", "/") + ".py", word)
        elif word.endswith(".py"):
            yield from in_python(word, word)
        else:
            continue
        return


def in_python(path: str, name: str) -> Iterator[tuple[str, bool]]:
    """Yield the imports of mpi4py in a script and in the modules beside it, as `find` does."""
    return _in_source(_text(path), name, Path(path).parent, set())


def _in_source(text: str, name: str, folder: Path, seen: set[str]) -> Iterator[tuple[str, bool]]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        above = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
        modules, certain = [above + alias.name for alias in node.names], node in tree.body
        if any(f"{module}.".startswith("mpi4py.MPI.") for module in modules):
            yield f"{name} imports mpi4py", certain
        for module in sorted({*modules, above[:-1]} - seen - {""}):
            seen.add(module)
            if source := _text(str(file := folder / f"{module.replace('.', '/')}.py")):
                for what, inner in _in_source(source, file.name, folder, seen):
                    yield what, certain and inner


def refuse_command(words: Sequence[str], platform: Platform) -> None:
    """Raise DdpwError if a command is certain to use MPI."""
    for what in (what for what, certain in find(words) if certain):
        raise DdpwError(explanation(what, platform))


class ImportWatch:
    """An import hook that refuses `mpi4py.MPI`, whose import starts MPI.

    A library only draws a warning, because many import it just to see whether there is a world.
    """

    def __init__(self, platform: Platform) -> None:
        self._platform = platform

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name != "mpi4py.MPI":
            return
        frame = sys._getframe(1)
        while frame.f_back and re.match(
            r"(_frozen_)?importlib", frame.f_globals.get("__name__", "")
        ):
            frame = frame.f_back
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if module == "__main__" or module.startswith("ddpw_hpc.") or not is_installed(file):
            raise DdpwError(explanation("The task imports mpi4py", self._platform))
        if os.environ.get("RANK", "0") == "0":
            warn(explanation(f"{module} imports mpi4py", self._platform))


def watch(launch: Launch) -> None:
    """On a node, keep a job's ranks from starting MPI alone.

    A command is checked at once, and Python code when it imports mpi4py.
    """
    job = launch.job
    if job.platform.independent_mpi:  # The ranks must not all claim the place of srun's one task.
        for name in [name for name in os.environ if name.startswith(("PMI_", "PMIX_"))]:
            del os.environ[name]
    own_task = job.kind.in_scheduler and job.platform.n_procs_per_node == 1 and has_launcher()
    if not would_be_alone(job.platform, as_slurm_tasks=own_task):
        return
    if job.manifest.kind != "command":
        sys.meta_path.insert(0, ImportWatch(job.platform))
        return
    words = list(job.manifest.argv)
    for position, path in job.manifest.code.scripts.items():
        words[int(position)] = frozen(job, path)
    refuse_command(words, job.platform)
