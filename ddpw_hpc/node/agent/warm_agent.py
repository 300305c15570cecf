"""The warm agent: a process that has loaded some libraries, and forks an agent for each run.

It never runs anything of a job itself, so nothing passes from one run to the next. Between it and
each agent stands a minder, which ends all that is left when the agent or its stand-in is gone.
"""

from __future__ import annotations

import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...machine import own_sockets, processes
from ...machine.signals import Events
from ...spec.errors import DdpwError
from ...store import outages
from ...store.folder import PACKAGE, Launch, launch_at
from ..common import hand_over, project_imports, stop_board
from ..common.library_folders import installed_in
from . import preload

Serve = Callable[[Launch, str, int, Events, int | None], int]
"""What runs an agent, given its launch, its attempt's folder, its node, Events and relay."""


def keep_warm(first: Launch, descriptor: int, serve: Serve) -> int:
    """Load the libraries of the launch `first`, and then serve runs until something changes."""
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    warm = _WarmAgent(listener, serve)
    warm.load(first)
    warm.events.when_readable(descriptor, warm.answer)
    while not warm.is_stale:
        warm.events.wait(60)
        processes.reap()
    return 0


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _module_files() -> set[str]:
    """Return the files of the loaded modules, without waking those that load on first use."""
    own = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return {file for file in own if isinstance(file, str) and os.path.isabs(file)}


class _WarmAgent:
    def __init__(self, listener: socket.socket, serve: Serve) -> None:
        self._listener, self._serve, self.events = listener, serve, Events()
        self._stamps: dict[str, object] = {}
        self._masks: dict[str, str | None] = {}
        self._can_fork = self.is_stale = False

    def load(self, launch: Launch) -> None:
        job = launch.job
        project_imports.add_outside_paths(job)
        folders = [p for p in sys.path if project_imports.is_installed(p) or installed_in(p)]
        self._stamps = {path: _stamp(path) for path in (sys.executable, *folders)}
        with suppress(DdpwError):  # The run's own agent will say what is wrong.
            self._can_fork = not preload.preload(job.platform, job.manifest.code)
        self.events.claim_signals()
        files = {file for file in _module_files() if not file.startswith(f"{PACKAGE.parent}/")}
        self._stamps |= {file: _stamp(file) for file in files}
        inside = (file for file in files if file.startswith(f"{job.manifest.code.root}/"))
        self._can_fork &= all(map(project_imports.is_installed, inside))
        read = (name for name in preload.read_variables if name.endswith("_VISIBLE_DEVICES"))
        self._masks = {name: os.environ.get(name) for name in read}

    def answer(self) -> None:
        """Fork a minder for the run that asks. A stand-in that gets no answer asks anew."""
        if self.is_stale or not (connection := own_sockets.accept(self._listener)):
            return
        descriptors: list[int] = []
        with connection, suppress(OSError):
            request, descriptors = own_sockets.receive(connection)
            if self._has_changed(request["environment"]):
                self.is_stale = True
                self._listener.shutdown(socket.SHUT_RDWR)
            elif self._can_fork:
                self.events.run_forked(partial(self._mind, connection, request, descriptors))
            else:
                own_sockets.send(connection, None)
        for descriptor in descriptors:
            os.close(descriptor)

    def _has_changed(self, environment: dict[str, str]) -> bool:
        if any(environment.get(name) != value for name, value in self._masks.items()):
            return True
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def _mind(self, connection: socket.socket, request: Any, descriptors: list[int]) -> int:
        self._listener.close()
        processes.adopt_orphans()
        events, has_left = Events(), []
        agent = events.run_forked(partial(self._become_agent, connection, request, descriptors))
        events.when_readable(connection.fileno(), lambda: has_left.append(True))
        with suppress(OSError):
            own_sockets.send(connection, agent)
        while (code := processes.reap()[0].get(agent)) is None and not has_left:
            events.wait(60)
        processes.end_descendants()
        stop_board.remove_boards_of(agent)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(OSError):
            own_sockets.send(connection, -signal.SIGKILL if code is None else code)
        return 0

    def _become_agent(self, connection: socket.socket, request: Any, descriptors: list[int]) -> int:
        connection.close()
        output, errors, *relay = descriptors
        for given, own in ((output, 1), (errors, 2)):
            os.dup2(given, own)
            os.close(given)
        for descriptor in relay:
            os.set_inheritable(descriptor, False)
        # The other variables are the same already, apart from those that the imports have set.
        for name in list(filter(hand_over.OF_THE_RUN.fullmatch, os.environ)):
            del os.environ[name]
        theirs = request["environment"]
        os.environ.update({n: theirs[n] for n in filter(hand_over.OF_THE_RUN.fullmatch, theirs)})
        os.chdir(request["cwd"])
        os.umask(request["umask"])
        for kind, (soft, _) in zip(hand_over.LIMITS, request["limits"], strict=True):
            with suppress(OSError, ValueError):
                resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))
        launch = launch_at(request["launch"])
        with outages.relying_on(launch.job.path):
            arguments = (request["attempt"], request["index"], Events(), next(iter(relay), None))
            return self._serve(launch, *arguments)
