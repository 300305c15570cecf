"""Keeping a rank's DataLoader workers from hanging as they are forked, before Python 3.12.

After a collective, a thread of gloo frees its tensors, and for that it locks the interpreter.
A child that is forked at that moment waits for the lock for ever.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

_LONGEST_WAIT = 0.5


def wait_for_gloo_at_forks() -> None:
    if sys.version_info < (3, 12) and os.environ["WORLD_SIZE"] != "1":
        os.register_at_fork(before=_let_gloo_finish)


def _gloo_states() -> list[bytes]:
    """Return the state of each of gloo's threads, such as `R` for one that can run."""
    states = []
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/stat", "rb") as file:
                states.append(file.read().partition(b"(pt_gloo_runloop) ")[2][:1])
    return [state for state in states if state]


def _let_gloo_finish() -> None:
    give_up, quiet_looks = time.monotonic() + _LONGEST_WAIT, 0
    while quiet_looks < 2 and time.monotonic() < give_up and (states := _gloo_states()):
        quiet_looks = quiet_looks + 1 if set(states) == {b"S"} else 0
        if quiet_looks < 2:
            time.sleep(0.0005)  # A thread that waits for the interpreter looks asleep too.
