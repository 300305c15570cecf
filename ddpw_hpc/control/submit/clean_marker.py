"""Keeping `ddpw clean` from removing what a submission or a retry has just begun to use.

Locks are unreliable across hosts, so each side first leaves a trace and then looks for the other's.
A clean leaves a marker in the job store, and then spares whatever new job folders and launches may
need. A submitter makes its folder or launch, and then waits while there is a marker. Whichever of
them comes second sees the first.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ...machine import processes
from ...machine.signals import pause_after
from ...spec.messages import say
from ...store import records
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.schema import Process

_MARKER = re.compile(r"\.clean-(\d+)-(\d*)-(.+)")
_TELL_AFTER = 5.0
# A clean keeps its marker for seconds. On another host, one that lasts this long must have died.
_LONGEST_ELSEWHERE = 120.0


@contextmanager
def cleaning(stores: Iterable[Home]) -> Iterator[None]:
    """Make submitters to these stores wait until the block is over."""
    own = processes.identify(os.getpid())
    markers = [store.path / f".clean-{own.pid}-{own.birth}-{own.host}" for store in stores]
    try:
        for marker in markers:
            with suppress(OSError):  # A full disk has to be cleaned too, and takes no submission.
                marker.touch()
                records.refresh(marker.with_name("jobs"))
        yield
    finally:
        for marker in markers:
            with suppress(OSError):
                marker.unlink()


def wait_for_cleans(job: JobFolder) -> None:
    """Wait for any clean that may not have seen this job's new folder or launch."""
    store, start, has_told = job.path.parent.parent, time.monotonic(), False
    while True:
        waited, cleaner = time.monotonic() - start, None
        for found in filter(None, map(_MARKER.fullmatch, records.names_in(store, fresh=True))):
            process = Process(found[3], int(found[1]), found[2])
            is_here = process.host == processes.host()
            if processes.is_alive(process) if is_here else waited < _LONGEST_ELSEWHERE:
                cleaner = process
            else:
                with suppress(OSError):
                    (store / found[0]).unlink()
        if cleaner is None:
            return
        if waited > _TELL_AFTER and not has_told:
            has_told = True
            say(f"waiting for `ddpw clean`, which is process {cleaner.pid} on {cleaner.host}.")
        time.sleep(pause_after(waited))
