"""Keeping Python's garbage collector away from imports."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Collect no garbage during the block, and leave all that exists by its end alone for good.

    Imports make no garbage worth collecting, and such objects stay shared after a fork.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
