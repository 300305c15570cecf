"""Getting each of Slurm's signals to the ranks exactly once.

Some sites signal every process of a job. Most signal only its task, which is our guard, and no
setting tells us reliably which kind a site is. So the guard tells the agent of each signal. If the
agent has got that signal too, then so have the ranks. Otherwise the agent sends it to them.
"""

from __future__ import annotations

import os
import signal
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...machine.signals import Events

_MESSAGE = struct.Struct("=qd")
_SAME_WITHIN = 0.3
"""How far apart two copies of one signal may arrive, in seconds."""


class Incoming(NamedTuple):
    """One signal that has come for the task."""

    number: int
    time: float
    has_reached_ranks: bool


def pass_on(pipe: int, incoming: Incoming) -> None:
    """Tell another Receiver of a signal, through its pipe."""
    with suppress(OSError):
        os.write(pipe, _MESSAGE.pack(incoming.number, incoming.time))


class Sender:
    """The guard's end of the relay."""

    def __init__(self, events: Events) -> None:
        self.times: list[float] = []
        """When each signal came."""
        self.pipe, self._writer = os.pipe()
        """The end that the agent reads."""
        os.set_blocking(self._writer, False)
        self._last: dict[int, float] = {}
        events.on_signal = self._send

    def _send(self, number: int, when: float) -> None:
        # A shell or a container between srun and the guard may send a second copy.
        now = time.monotonic()
        if now - self._last.get(number, -_SAME_WITHIN) >= _SAME_WITHIN:
            self._last[number] = now
            self.times.append(when)
            with suppress(OSError):
                os.write(self._writer, _MESSAGE.pack(number, time.time()))


class Receiver:
    """The agent's end of the relay. Outside Slurm there is no `pipe`, and nothing ever arrives."""

    def __init__(self, events: Events, pipe: int | None) -> None:
        self.on_term_for_all: Callable[[], object] = lambda: None
        """What to call at once when Slurm has sent SIGTERM to every process."""
        self.has_heard = False
        """Whether any signal has come."""
        self._events = events
        self._incoming: list[Incoming] = []
        self._witnessed: dict[int, float] = {}
        if pipe is not None:
            events.on_signal = self._witness
            events.watch(pipe, self._hear, lasting=True)

    def _witness(self, number: int, when: float) -> None:
        self._witnessed[number] = time.time()
        self._incoming.append(Incoming(number, when, has_reached_ranks=True))
        if number == signal.SIGTERM:
            self.on_term_for_all()

    def _hear(self, data: bytes) -> None:
        self.has_heard = True
        for number, when in _MESSAGE.iter_unpack(data):
            time.sleep(min(max(when + _SAME_WITHIN - time.time(), 0), _SAME_WITHIN))
            if self._witnessed.get(number, 0) < when - 3 * _SAME_WITHIN:
                self._events.note(number, when)
                self._incoming.append(Incoming(number, when, has_reached_ranks=False))

    def take(self) -> list[Incoming]:
        """Return the signals that have come since the last call."""
        return [self._incoming.pop(0) for _ in range(len(self._incoming))]
