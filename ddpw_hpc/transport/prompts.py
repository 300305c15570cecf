"""Asking the user on the terminal, wherever the standard streams lead."""

from __future__ import annotations

import os
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE_S = 300
"""The seconds that a login may take when somebody may be typing, or looking for a phone."""

_turn = threading.RLock()
_is_forbidden = False


@contextmanager
def turn() -> Iterator[None]:
    """Keep other threads' questions off the terminal."""
    with _turn:
        yield


@contextmanager
def _terminal() -> Iterator[int]:
    terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    try:
        yield terminal
    finally:
        os.close(terminal)


def forbid() -> None:
    """Forbid prompts in this process. This is for a server, whose requests must not wait
    for one.
    """
    global _is_forbidden
    _is_forbidden = True


def possible() -> bool:
    """Whether the user can be prompted: prompts are allowed, and we are in the foreground.

    A background job has a terminal too, but reading from it would stop the process.
    """
    try:
        with _terminal() as terminal:
            return not _is_forbidden and os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False


def printable(text: str) -> str:
    """Return a server's text without the characters that could control the terminal."""
    return "".join(letter for letter in text if letter.isprintable() or letter in "\n\t")


def tell(text: str) -> None:
    """Write text to the terminal, if there is one."""
    with suppress(OSError), _terminal() as terminal:
        os.write(terminal, printable(text).encode())


def ask(question: str, *, echo: bool = False) -> str | None:
    """Ask on the terminal and return the answer, or None if the terminal or its input has ended."""
    with _turn, suppress(OSError, termios.error), _terminal() as terminal:
        before = termios.tcgetattr(terminal)
        during = list(before)
        during[0] |= termios.ICRNL
        during[3] = (during[3] & ~termios.ECHO) | termios.ICANON | (termios.ECHO if echo else 0)
        # Flushing keeps what was typed ahead from being taken for an answer.
        termios.tcsetattr(terminal, termios.TCSAFLUSH, during)
        try:
            os.write(terminal, printable(question).encode())
            line = os.read(terminal, 4096)
        finally:
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)
            if not echo:
                os.write(terminal, b"\n")
        return line.decode(errors="replace").rstrip("\r\n") if line else None
    return None


def _after_fork() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
