"""Telling which word of a command is the script that an interpreter will open."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

_PLAIN_OPTIONS = {
    r"python[\d.]*": r"-[bBdEIOPqRsSuv]+|-[WX].+",
    r"(ba|z|da)?sh": r"-[eluvx]+|--login",
    r"perl|Rscript|julia|ruby": r"(?!)",
}
"""For each interpreter, the options that take no value and leave the script to be the next word."""
_LAUNCHERS = ("torchrun", "deepspeed", "accelerate")
_NO_SCRIPT = re.compile(r"-m|--module|--no[-_]python")


def find(words: Sequence[str]) -> str | None:
    """Return the script that a command is certain to open, or None if that cannot be told."""
    program, rest = os.path.basename(words[0]) if words else "", list(words[1:])
    if program == "env":
        while rest and re.match(r"\w+=", rest[0]):
            del rest[0]
        return find(rest)
    if program == "uv" and rest[:1] == ["run"] and rest[1:]:
        return rest[1] if _is_python_file(rest[1]) else find(rest[1:])
    if program in _LAUNCHERS:
        first = next((w for w in rest if _is_python_file(w) or _NO_SCRIPT.fullmatch(w)), "")
        return first if _is_python_file(first) else None
    for interpreter, plain in _PLAIN_OPTIONS.items():
        if re.fullmatch(interpreter, program):
            first = next((word for word in rest if not re.fullmatch(plain, word)), "-")
            return None if first.startswith(("-", "+")) else first
    return None


def _is_python_file(word: str) -> bool:
    return word.endswith(".py") and not word.startswith("-") and "://" not in word
