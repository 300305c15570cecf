"""Copying an attempt's small files between hosts that share no file system.

Agents talk through the attempt's folder. Here each host has its own, so the supervisors copy what
appears in one to all others, through the first host. No caller is involved.
"""

from __future__ import annotations

import base64
import hmac
import json
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...spec.errors import StoreError
from ...store import records
from ...store.folder import Attempt

_SHARED = re.compile(
    r"(node|done|calls|pulse|ray)-\d+\.json|stack[\w-]*(\.json)?|interruption\.json"
    r"|calls-all\.json|abort|notice|ray-over"
)
_BEAT, _SILENCE = 2.0, 30.0
_LONGEST_LINE = 1 << 26


def _proof(token: str, role: bytes, challenge: bytes) -> bytes:
    return hmac.digest(token.encode(), role + challenge, "sha256")


def _exactly(link: socket.socket, size: int) -> bytes:
    """Read `size` bytes, or fewer if the other side closes the link first."""
    data = b""
    while len(data) < size and (more := link.recv(size - len(data))):
        data += more
    return data


def _greet(link: socket.socket, token: str, own: int) -> int | None:
    """Exchange proofs of knowing the job's token. Return the other node's number, or None."""
    challenge, name = os.urandom(16), own.to_bytes(4, "big")
    link.settimeout(5)
    link.sendall(name + challenge)
    greeting = _exactly(link, 20)
    link.sendall(_proof(token, name, greeting[4:]))
    proven = hmac.compare_digest(_exactly(link, 32), _proof(token, greeting[:4], challenge))
    return int.from_bytes(greeting[:4], "big") if proven and greeting[:4] != name else None


def admit(listener: socket.socket, token: str) -> tuple[int, socket.socket] | None:
    """Accept another node on the first host. Return its number and link, or None if none comes.

    This waits only for a moment, and turns away a peer that does not know the token.
    """
    listener.settimeout(0.2)
    with suppress(OSError):
        link = listener.accept()[0]
        with suppress(OSError):
            if node := _greet(link, token, 0):
                return node, link
        link.close()
    return None


def reach(addresses: list[str], port: int, token: str, own: int) -> socket.socket | None:
    """Connect to the first host, and return the link, or None if no address leads to it."""
    for address in addresses:
        with suppress(OSError):
            link = socket.create_connection((address, port), timeout=5)
            with suppress(OSError):
                if _greet(link, token, own) == 0:
                    return link
            link.close()
    return None


class Relay:
    """The threads that send an attempt's new files to other hosts, and write those that arrive."""

    def __init__(
        self, attempt: Attempt, links: dict[int, socket.socket], lost: Callable[[int], None]
    ) -> None:
        """Start relaying. `lost` is called with a node that falls silent before it is done."""
        self._attempt, self._lost = attempt, lost
        self.links = dict(links)
        """The links that are still up, by node."""
        self._seen: dict[str, tuple[int, int]] = {}
        self._lock = threading.RLock()
        self._closing = threading.Event()
        for node, link in links.items():
            link.settimeout(_SILENCE)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._listen, args=(node, link), daemon=True).start()
        threading.Thread(target=self._speak, daemon=True).start()

    def _version(self, name: str) -> tuple[int, int]:
        status = (self._attempt.path / name).stat()
        return status.st_ino, status.st_size

    def _tell(self, line: bytes, but: int | None = None) -> None:
        for node, link in list(self.links.items()):
            with suppress(OSError):  # The link's `_listen` thread notices that it is broken.
                if node != but:
                    link.sendall(line)

    def _send_news(self) -> None:
        with self._lock:
            for name in sorted(filter(_SHARED.fullmatch, self._attempt.names()), reverse=True):
                with suppress(OSError):
                    if (version := self._version(name)) != self._seen.get(name):
                        content = base64.b64encode((self._attempt.path / name).read_bytes())
                        self._seen[name] = version
                        self._tell(json.dumps([name, content.decode()]).encode() + b"\n")

    def _speak(self) -> None:
        """Send changed files until the relay closes, and an empty line regularly as a heartbeat."""
        beat = 0.0
        while not self._closing.wait(0.03):
            self._send_news()
            if time.monotonic() > beat:
                beat = time.monotonic() + _BEAT
                with self._lock:
                    self._tell(b"\n")

    def _listen(self, node: int, link: socket.socket) -> None:
        """Write the files that a node sends and pass them on to the others, until its link ends."""
        with suppress(OSError, ValueError, StoreError), link.makefile("rb") as lines:
            while (line := lines.readline(_LONGEST_LINE)).endswith(b"\n"):
                name, content = json.loads(line) if line.strip() else ("", "")
                if _SHARED.fullmatch(name):
                    with self._lock:
                        with records.replacing(self._attempt.path / name) as file:
                            file.write(base64.b64decode(content))
                        self._seen[name] = self._version(name)
                        self._tell(line, but=node)
        if f"done-{node}.json" not in self._attempt.names() and not self._closing.is_set():
            self._lost(node)
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
        del self.links[node]

    def close(self) -> None:
        """Send the last changes, and wait until they are read.

        Closing earlier could reset the link.
        """
        self._closing.set()
        self._send_news()
        for link in list(self.links.values()):
            with suppress(OSError):
                link.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + 5
        while self.links and time.monotonic() < deadline:
            time.sleep(0.01)
