"""Choosing some of a job's outputs or checkpoints by their names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..spec.errors import DdpwError


@dataclass(frozen=True)
class FileChoice:
    """Regular expressions for the files to take and to leave. By default, every file is taken."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @staticmethod
    def of(include: Iterable[str], exclude: Iterable[str]) -> FileChoice:
        """Return the choice for patterns in the format of `.gitignore`."""
        return FileChoice(tuple(map(_expression, include)), tuple(map(_expression, exclude)))

    def takes(self, name: str, under: str = "") -> bool:
        """Whether a file is chosen. A pattern may name it with or without the folder `under`."""
        names = (name, f"{under}/{name}") if under else (name,)

        def matches(expressions: tuple[str, ...]) -> bool:
            return any(re.search(one, each) for one in expressions for each in names)

        return (not self.include or matches(self.include)) and not matches(self.exclude)


EVERY_FILE = FileChoice()


def _expression(pattern: str) -> str:
    import pathspec  # The far end lacks it, and so is sent expressions and not patterns.

    try:
        found = pathspec.GitIgnoreSpec.from_lines([re.sub(r"^\./", "/", pattern)]).patterns
    except ValueError:
        found = []
    for one in found:
        if isinstance(one, pathspec.RegexPattern) and one.include and one.regex:
            return str(one.regex.pattern)
    raise DdpwError(
        f"{pattern!r} is no pattern for files. Give one such as '*.json' or 'plots/'. To leave "
        "files out, use --exclude."
    )
