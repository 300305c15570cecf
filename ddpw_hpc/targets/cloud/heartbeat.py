"""The heartbeat that keeps a box's watchdog from ending it."""

from __future__ import annotations

import threading
from contextlib import suppress

from ...spec.errors import DdpwError
from ...store.ledger import Lease
from . import custody, orders, watchdog


class Pulse:
    """A thread that sends one box's heartbeat.

    Each box has its own, so that neither a long transfer nor another box delays a beat.
    """

    def __init__(self, lease: Lease) -> None:
        self._lease, self._timeout = lease, orders.options_of(lease).heartbeat_timeout
        self._stopping, self._beating = threading.Event(), threading.Lock()
        threading.Thread(target=self._run, name="ddpw-pulse", daemon=True).start()

    def _run(self) -> None:
        while not self._lease.closed() and not self._lease.releasing():
            with self._beating:
                if self._stopping.is_set():
                    return
                self.beat()
            self._stopping.wait(min(self._timeout / 5, 60))

    def beat(self) -> None:
        """Send one beat. The lease's `pulse` is touched for its owner, or if the box has heard."""
        if custody.is_ours(self._lease):
            self._touch()
        grant = self._lease.grant()
        for address in grant.addresses if grant else ():
            with suppress(DdpwError):
                watchdog.beat(address, self._lease.name, self._timeout)
                self._touch()

    def _touch(self) -> None:
        with suppress(OSError):
            self._lease.pulse.touch()

    def close(self, *, wait: bool = False) -> None:
        """Stop the heartbeat. With `wait`, no beat is sent after this returns."""
        self._stopping.set()
        if wait:
            with self._beating:
                return
