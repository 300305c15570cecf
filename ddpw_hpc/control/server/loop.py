"""Answering one caller's requests, one after another, until it hangs up."""

from __future__ import annotations

import io
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...machine import processes
from ...spec import errors
from ...spec.errors import DdpwError, UnreachableError, UnschedulableError
from ...transport.wire import Message, Wire
from .jobs import Jobs
from .queries import Queries
from .uploads import Uploads
from .visits import Visits

_BEAT = 5.0


class _Messages(io.TextIOBase):
    """A stand-in for standard error that sends the far end's messages to the caller."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def write(self, text: str) -> int:
        with suppress(OSError):  # The work goes on without a listener.
            if text.strip():
                self._wire.send(["say", text.removeprefix("ddpw: ")])
        return len(text)


def _attachments(wire: Wire) -> Iterator[Message]:
    while (message := wire.receive())[0] is not None:
        yield message


def _beat(wire: Wire, busy: threading.Event) -> None:
    """Send a heartbeat at intervals while a request is being handled."""
    with suppress(OSError):
        while busy.wait():
            time.sleep(_BEAT)
            if busy.is_set():
                wire.send(["beat", None])


def _failure(error: Exception) -> list[Any]:
    if isinstance(error, UnschedulableError):
        return ["UnschedulableError", error.reasons]
    if isinstance(error, DdpwError):
        kind = next(c.__name__ for c in type(error).__mro__ if hasattr(errors, c.__name__))
        return [kind, str(error)]
    if isinstance(error, OSError):
        return ["StoreError", f"The operating system of {processes.host()} reported: {error}."]
    return ["DdpwError", f"ddpw failed on {processes.host()}:\n{traceback.format_exc()}"]


def serve() -> None:
    # No child may inherit the channel, or write into it.
    inward, outward = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def write(data: bytes) -> None:
        outward.write(data)
        outward.flush()

    wire, busy = Wire(lambda size: os.read(inward, size), write), threading.Event()
    sys.stderr = _Messages(wire)
    threading.Thread(target=_beat, args=(wire, busy), daemon=True).start()
    uploads = Uploads()
    jobs = Jobs(lambda head, data: wire.send(["piece", head], data, flush=False))
    visits = Visits(lambda data: wire.send(["piece", None], data))
    services = (uploads, jobs, visits, Queries())
    with suppress(UnreachableError, BrokenPipeError):
        while True:
            (operation, arguments), _ = wire.receive()
            busy.set()
            uploads.incoming = jobs.incoming = visits.incoming = attachments = _attachments(wire)
            try:
                service = next(one for one in services if hasattr(one, operation))
                answer = ["result", getattr(service, operation)(**arguments)]
            except (UnreachableError, BrokenPipeError):
                raise
            except Exception as error:
                answer = ["error", _failure(error)]
            for _ in attachments:
                pass
            busy.clear()
            wire.send(answer)
    os._exit(0)
