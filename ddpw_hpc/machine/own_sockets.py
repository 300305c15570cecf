"""Sockets between one user's processes on one Linux machine.

They have names and no files, so they reach into containers and leave nothing behind. Anybody on
the machine can connect to such a name, so both ends ask the kernel who is at the other.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
from collections.abc import Sequence
from typing import Any

EXIST = sys.platform == "linux"
_CREDENTIALS, _LENGTH = struct.Struct("3I"), struct.Struct(">I")


def new_name() -> str:
    return f"ddpw-{os.urandom(12).hex()}"


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"\0{name}")
        listener.listen(128)
    except OSError:
        listener.close()
        raise
    return listener


def _is_ours(connection: socket.socket) -> bool:
    known = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(known)[1] == os.geteuid())


def accept(listener: socket.socket) -> socket.socket | None:
    """Return the next connection, or None if there is none or it is another user's."""
    try:
        connection, _ = listener.accept()
    except OSError:
        return None
    if _is_ours(connection):
        connection.setblocking(True)
        return connection
    connection.close()
    return None


def connect(name: str) -> socket.socket:
    """Connect to a socket of this user's, or raise an OSError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{name}")
        if not _is_ours(connection):
            raise PermissionError(13, "The socket belongs to another user")
    except OSError:
        connection.close()
        raise
    return connection


def send(connection: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    data = json.dumps(message).encode()
    socket.send_fds(connection, [_LENGTH.pack(len(data))], descriptors)
    connection.sendall(data)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message and its descriptors, or raise an OSError if the other end is gone."""
    head, descriptors, _, _ = socket.recv_fds(connection, _LENGTH.size, 8)
    data, (size,) = b"", _LENGTH.unpack(head) if head else (1,)
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError(104, "The connection was closed")
        data += more
    return json.loads(data), descriptors
