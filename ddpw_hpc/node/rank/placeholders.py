"""`{name}` placeholders in a swept command."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

# This does not match the shell's `${HOME}`. `{{name}}` stands for a literal `{name}`.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")


def placeholders(command: Iterable[str]) -> list[str]:
    """Return the names of a command's placeholders, each once and in order."""
    found = (match[2] for word in command for match in _PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(filter(None, found)))


def fill(command: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Return the command with its placeholders replaced by their values.

    Each value stays within its word, because no shell is involved.
    """
    return [_PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], word) for word in command]
