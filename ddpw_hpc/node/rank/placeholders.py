"""`{name}` placeholders in a swept command."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

_NAME = r"[A-Za-z_]\w*(?:\.\w+)*"
# This does not match the shell's `${HOME}`. `{{name}}` stands for a literal `{name}`.
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|(?<!\$)\{{({_NAME})\}}")


def is_certain(name: str) -> bool:
    """Whether a name in braces must be a placeholder. `{a.b}` may be code, unless it is swept."""
    return "." not in name


def placeholders(command: Iterable[str]) -> list[str]:
    """Return the names of a command's placeholders, each once and in order."""
    found = (match[2] for word in command for match in _PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(filter(None, found)))


def fill(command: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Return the command with its placeholders replaced by their values.

    Each value stays within its word, because no shell is involved.
    """

    def replacement(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not is_certain(name) and name not in values:
            return match[0]
        return f"{{{name}}}" if match[1] else values[name]

    return [_PLACEHOLDER.sub(replacement, word) for word in command]
