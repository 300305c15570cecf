"""The door through which a job's owner reaches into a node, for a shell, a port or a debugger.

The agent forks a process for each visitor. So a shell has the job's folder, environment, container
and limits, and it ends with the job.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ...machine import own_sockets, processes
from ...machine.signals import Events
from ...spec.environment import without_outer_job
from ...store.folder import Launch
from ...store.schema import Process
from ..common.frames import Frames, Tunnel, in_background, write_all


class Door:
    """One agent's door."""

    def __init__(self, launch: Launch, events: Events, secrets: Mapping[str, str]) -> None:
        self.name = own_sockets.new_name()
        self._launch, self._events, self._secrets = launch, events, secrets
        self._listener = own_sockets.listen(self.name)
        self._listener.setblocking(False)
        self._visitors: list[Process] = []
        events.when_readable(self._listener.fileno(), self._let_in)
        os.register_at_fork(after_in_child=self._listener.close)

    def has_visitors(self) -> bool:
        self._visitors = list(filter(processes.is_alive, self._visitors))
        return bool(self._visitors)

    def _let_in(self) -> None:
        if connection := own_sockets.accept(self._listener):
            with connection:
                host = self._events.run_forked(partial(self._serve, connection))
            self._visitors.append(processes.identify(host))

    def _serve(self, connection: socket.socket) -> int:
        os.setsid()  # Signals for the agent's group are not for a visitor.
        os.closerange(3, connection.fileno())  # The ranks' port and logs must end with the ranks.
        os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        frames = Frames.over(connection)
        if first := next(iter(frames), None):
            wish = json.loads(first.data)
            if "command" in wish:
                _run_shell(frames, wish, self._environment())
            else:
                _tunnel(frames, wish["to"])
        return 0

    def _environment(self) -> dict[str, str]:
        """Return the job's variables. Those of a rank would make a program join the ranks."""
        job, own = self._launch.job, without_outer_job(os.environ) | dict(self._secrets)
        folder = os.path.dirname(sys.executable)
        if job.platform.interpreter and folder not in os.get_exec_path():
            own["PATH"] = os.pathsep.join([folder, *os.get_exec_path()])
        return own | {"DDPW_CHECKPOINT_DIR": str(job.checkpoints)}


def _resize(terminal: int, size: list[int]) -> None:
    import fcntl
    import struct
    import termios

    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))


def _take_terminal() -> None:
    import fcntl
    import termios

    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _run_shell(frames: Frames, wish: dict[str, Any], environment: dict[str, str]) -> None:
    """Run the visitor's command, or else a shell, and send its output and its exit code."""
    shells = (environment.get("SHELL"), "bash", "sh")
    command = wish["command"] or [next(filter(None, map(shutil.which, filter(None, shells))))]
    own, its = os.openpty() if wish["size"] else (None, subprocess.PIPE)
    if own is not None:
        _resize(own, wish["size"])
    try:
        process = subprocess.Popen(
            command,
            stdin=its,
            stdout=its,
            stderr=its,
            bufsize=0,
            env=environment | wish["variables"],
            start_new_session=True,
            preexec_fn=None if own is None else _take_terminal,
        )
    except OSError as error:
        frames.send("ready")
        frames.send("data", 2, f"Cannot run {command[0]!r}: {error.strerror}.\n".encode())
        return frames.send("exit", 127 if error.errno == errno.ENOENT else 126)
    frames.send("ready")
    if own is not None:
        os.close(its)
    streams = {1: process.stdout, 2: process.stderr}
    outputs = {n: file.fileno() for n, file in streams.items() if file} if own is None else {1: own}
    pouring = [in_background(frames.pour, partial(os.read, fd), n) for n, fd in outputs.items()]
    in_background(_feed, frames, process, own)
    code = process.wait()
    for thread in pouring:
        thread.join(None if own is None else 1)  # A job in the background keeps a terminal open.
    return frames.send("exit", code if code >= 0 else 128 - code)


def _feed(frames: Frames, process: subprocess.Popen[bytes], terminal: int | None) -> None:
    """Pass the visitor's input on, and hang up on the command once the visitor is gone."""
    for frame in frames:
        with suppress(OSError, ValueError):
            if frame.kind == "data":
                write_all(process.stdin.fileno() if process.stdin else terminal or 0, frame.data)
            elif frame.kind == "size" and terminal:
                _resize(terminal, json.loads(frame.data))
            elif process.stdin:
                process.stdin.close()
    processes.send(-process.pid, signal.SIGHUP)


def _reach(to: int | str) -> socket.socket:
    """Connect to a port on this node, or to the socket of a paused rank."""
    if isinstance(to, str):
        return own_sockets.connect(to)
    with suppress(OSError):
        return socket.create_connection(("localhost", to))
    return socket.create_connection((processes.host(), to))


def _tunnel(frames: Frames, to: int | str) -> None:
    tunnel = Tunnel(frames)
    frames.send("ready")
    for frame in frames:
        if frame.kind != "open":
            tunnel.deliver(frame)
            continue
        try:
            tunnel.add(frame.channel, _reach(to))
        except OSError as error:
            frames.send("error", frame.channel, str(error.strerror).encode())
