"""Bringing a port of a job's node to this machine's loopback address, for this user alone."""

from __future__ import annotations

import itertools
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from ...node.common.frames import Tunnel, in_background
from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...store.folder import JobFolder
from .visits import visit

LOOPBACK = "127.0.0.1"


def _listen(port: int, wanted: int | None) -> socket.socket:
    """Listen on the port that is wanted. If none is, try the job's own, and then any."""
    try:
        return socket.create_server((LOOPBACK, port if wanted is None else wanted))
    except OSError as error:
        if wanted is None:
            return socket.create_server((LOOPBACK, 0))
        reason = os.strerror(error.errno or 0)
        raise DdpwError(f"Port {wanted} cannot be used on this machine: {reason}.") from None


def _in_table(address: tuple[str, int]) -> str:
    """Return how an address ends in Linux's tables of sockets, for either version of IP."""
    return f"{int.from_bytes(socket.inet_aton(address[0]), sys.byteorder):08X}:{address[1]:04X}"


def _is_ours(connection: socket.socket) -> bool:
    """Whether this user has made a connection. A login node's loopback address is everybody's."""
    if sys.platform != "linux":
        return True
    with suppress(OSError):
        theirs, ours = _in_table(connection.getpeername()), _in_table(connection.getsockname())
        for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
            with open(table) as file:
                for row in map(str.split, file):
                    if row[1].endswith(theirs) and row[2].endswith(ours):
                        return row[7] == str(os.geteuid()) and row[9] != "0"
    return False


def _admit(listener: socket.socket, tunnel: Tunnel) -> None:
    with suppress(OSError):
        for channel in itertools.count(1):
            connection, _ = listener.accept()
            if _is_ours(connection):
                tunnel.add(channel, connection, announce=True)
            else:
                connection.close()
                warn("a connection was refused, because it does not come from your own user.")


def forward(
    job: JobFolder,
    trial: int | None,
    node: int,
    ports: tuple[int, int | None],
    on_ready: Callable[[int], object],
) -> None:
    """Forward the job's port to a local one until the job ends. `on_ready` gets the local port."""
    port, wanted = ports  # A job on this machine needs its own port number for itself.
    with (
        visit(job, trial, node, {"to": port}) as frames,
        _listen(port if job.manifest.away or job.kind.in_scheduler else 0, wanted) as listener,
    ):
        tunnel = Tunnel(frames)
        in_background(_admit, listener, tunnel)
        on_ready(listener.getsockname()[1])
        for frame in frames:
            if frame.kind == "error" and frame.channel:
                warn(f"nothing answers on port {port} of node {node}: {frame.data.decode()}.")
            tunnel.deliver(frame)
