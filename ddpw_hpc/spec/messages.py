"""Our own messages, which go to standard error so that standard output stays the task's."""

import sys
from collections.abc import Iterable


def say(message: str) -> None:
    print(f"ddpw: {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def printable(value: object) -> str:
    """Return the value as one line of text, with a space for each unprintable character.

    Such characters could control the terminal. None gives an empty string.
    """
    return "".join(c if c.isprintable() else " " for c in ("" if value is None else str(value)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def ranges(numbers: Iterable[int]) -> str:
    """Return the numbers as a sorted list of ranges, such as `0-2, 5` for 0, 1, 2 and 5."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)
