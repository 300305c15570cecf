"""Finding the uses of MPI in a command line, and in the scripts that it runs."""

from __future__ import annotations

import ast
import mmap
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

Uses = Iterator[tuple[str, bool]]
"""Clauses such as `./a.out is linked to MPI`, each with whether it is certain to be reached."""
_LAUNCHER = re.compile(r"(mpirun|mpiexec)\b.*|srun|orterun|prterun|horovodrun")
_SYNTAX = re.compile(r"\w+=.*|if|then|else|do|!|\{", re.DOTALL)
_WRAPPER = re.compile(
    r"env|exec|time|nice|nohup|timeout|stdbuf|numactl|taskset|nsys|ncu|rocprof.*|perf|gdb|valgrind"
    r"|strace|uv|pixi|conda|apptainer|singularity"
)
"""The programs that run another program, which comes after their own arguments."""
_LARGEST_SCRIPT, _DEEPEST = 1 << 20, 4


def find(words: Sequence[str], depth: int = 0) -> Uses:
    """Yield each use of MPI in a command, unless the command is MPI's own launcher."""
    wrapped = False
    for position, word in enumerate(words if depth <= _DEEPEST else ()):
        name, rest = os.path.basename(word), words[position + 1 :]
        if _SYNTAX.fullmatch(word) or _WRAPPER.fullmatch(name):
            wrapped |= not _SYNTAX.fullmatch(word)
            continue
        if _LAUNCHER.fullmatch(name):
            return
        if re.fullmatch(r"python[\d.]*", name):
            yield from _in_python_arguments(rest)
        elif re.fullmatch(r"(ba|z|da|k)?sh", name):
            given = next((word for word in rest if not word.startswith("-")), "")
            inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in rest)
            yield from _in_shell(given if inline else _text(given), depth)
        elif program := shutil.which(word):
            yield from _in_program(word, program, depth)
        elif wrapped:
            continue
        return


def _text(path: str | Path) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, errors="replace", encoding="utf-8") as file:
                return file.read(_LARGEST_SCRIPT)
    return ""


def _in_program(word: str, path: str, depth: int) -> Uses:
    text = _text(path)
    if text.startswith("\x7fELF") and _is_linked(path):
        yield f"{word} is linked to MPI", True
    elif re.match(r"#!.*python", text):
        yield from _in_python(text, word, Path(path).parent, set())
    elif re.match(r"#!.*sh\b", text):
        yield from _in_shell(text, depth)


def _is_linked(path: str) -> bool:
    """Whether a binary loads an MPI library, or has one built in."""
    with suppress(OSError, subprocess.TimeoutExpired):
        listed = subprocess.run(["ldd", path], capture_output=True, timeout=30).stdout
        if b"=>" in listed:
            return bool(re.search(rb"^\s*(\S*/)?libmpi(ch)?[._]", listed, re.MULTILINE))
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"MPI_Init") >= 0


def _in_shell(text: str, depth: int) -> Uses:
    commands: list[list[str]] = []
    for line in text.replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        commands.append([])
        with suppress(ValueError):  # A quotation goes on in the next line.
            for token in lexer:
                if token.strip(";&|()"):
                    commands[-1].append(os.path.expandvars(token))
                else:
                    commands.append([])
    for command in dict.fromkeys(map(tuple, commands)):
        yield from find(command, depth + 1)


def _in_python_arguments(arguments: Sequence[str]) -> Uses:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before in ("-c", "-m"):
            module = "mpi4py.MPI" if word.partition(".")[0] == "mpi4py" else word
            text = word if before == "-c" else f"import {module}"
            return _in_python(text, f"python {before}", Path(), set())
        if word.endswith(".py"):
            return _in_python(_text(word), word, Path(word).parent, set())
    return iter(())


def _in_python(text: str, name: str, folder: Path, seen: set[str]) -> Uses:
    """Yield the imports of mpi4py in some code, and in the modules of `folder` that it imports."""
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
            file = folder / f"{module.replace('.', '/')}.py"
            for what, inner in _in_python(_text(file), file.name, folder, seen):
                yield what, certain and inner
