"""Splitting the flags of a launcher from the command that it starts."""

from __future__ import annotations

import re

Flags = list[tuple[str, str]]
"""Flags in their order, each with its value or an empty text."""
PYTHON = re.compile(r"(python|pypy)[0-9.]*")
_STARTS_COMMAND = re.compile(
    rf"(.*/)?({PYTHON.pattern}|torchrun|accelerate|deepspeed|apptainer|singularity|uv|bash|sh"
    r"|.*\.(py|sh|sif|simg))"
)


def split(words: list[str], switches: str, short: str = "") -> tuple[Flags, list[str]]:
    """Return the leading flags, with `-` for `_` in their names, and the words after them.

    A flag that the pattern `switches` does not match takes the next word, unless that is a flag or
    looks like a program. The letters in `short` may have their value attached, as in `-n4`.
    """
    flags, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        name, equals, value = word.replace("_", "-").partition("=")
        if len(word) > 2 and word[1] in short:
            name, value = word[:2], word[2:].removeprefix("=")
        elif equals:
            value = word.partition("=")[2]
        elif rest and not re.fullmatch(switches, name) and not rest[0].startswith("-"):
            names_file = name in ("--python", "-p", "--container-image", "--overlay")
            value = rest.pop(0) if names_file or not _STARTS_COMMAND.fullmatch(rest[0]) else ""
        flags.append((name, value))
    return flags, rest


def joined(flags: Flags) -> list[str]:
    """Return the flags as the words of a command."""
    words = (
        [f"{name}={value}"] if value and name.startswith("--") else [name, value]
        for name, value in flags
    )
    return [word for pair in words for word in pair if word]
