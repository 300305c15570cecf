"""Our own messages, which go to standard error so that standard output stays the task's."""

import sys


def say(message: str) -> None:
    print(f"ddpw: {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
