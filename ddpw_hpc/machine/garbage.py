"""Keeping Python's garbage collector away from imports."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector during the block, and then hide all existing objects from it.

    Imports make no garbage worth collecting, and hidden objects stay shared after a fork.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
