"""Looking after the boxes that have no caller, so that a detached job's results come back."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from ..spec.errors import DdpwError
from ..store import ledger
from ..store.home import Home
from ..store.ledger import Lease
from ..targets.cloud import abandoned_boxes, custody

_BETWEEN_LISTINGS = 5.0


def start(home: Home) -> None:
    """Check each such box at intervals for as long as this process lives, whatever pages ask."""
    threading.Thread(target=_watch, args=[home], name="ddpw-collector", daemon=True).start()


def _watch(home: Home) -> None:
    # Each box has its own thread, because another may run out of time during a long fetch.
    threads: dict[Lease, threading.Thread] = {}
    while True:
        threads = {lease: thread for lease, thread in threads.items() if thread.is_alive()}
        with suppress(DdpwError):  # The page of costs says what is wrong with the ledger.
            for lease in set(ledger.leases(home, only_open=True)) - threads.keys():
                threads[lease] = threading.Thread(target=_check, args=[lease], daemon=True)
                threads[lease].start()
        time.sleep(_BETWEEN_LISTINGS)


def _check(lease: Lease) -> None:
    with suppress(DdpwError):
        if not custody.is_ours(lease) and not custody.is_anothers(lease):
            abandoned_boxes.check(lease)
            if lease.releasing() and not lease.closed():  # Each further try warns again.
                time.sleep(20 * lease.intent.credential.poll_interval)
