"""The agent of a held allocation. It has no ranks, and keeps warm agents for the runs instead."""

from __future__ import annotations

import dataclasses
import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import Any

from ...lifecycle import tickets
from ...lifecycle.markers import is_called_off
from ...machine import gpus, own_sockets, processes, slurm_job
from ...machine.signals import Events
from ...spec.errors import DdpwError
from ...spec.platform import device_type
from ...store import records
from ...store.allocations import ACTIVITY, Activity, Queue, Seat
from ...store.folder import numbered
from ...store.schema import Done
from ..common import hand_over
from .agent import Agent

_RELEASED = "released"
"""The marker by which the first node says that the allocation has been idle for too long."""
_LOOK_EVERY = 2.0
_MOST_WARM = 3


class Holder(Agent):
    """The agent of one node of a held allocation."""

    def work(self) -> Done:
        node, seat = self.node, self._seat()
        self._warm: dict[str, tuple[subprocess.Popen[bytes], str]] = {}
        """Each warm agent with its socket's name, by its key. The last was used most recently."""
        self._queue = Queue.of(node.launch)
        self._census, self._signs = tickets.Census(self._queue), object()
        self._idle_since: float | None = None
        self._keeping: int | None = None
        if own_sockets.EXIST:
            self._listener = own_sockets.listen(seat.address)
            node.events.when_readable(self._listener.fileno(), self._answer)
        self.attempt.write(f"offer-{node.index}", seat)
        try:
            return self._hold()
        finally:
            self._give_gpus_back()
            processes.end_descendants()

    def _seat(self) -> Seat:
        count = self.platform.n_gpus_per_node
        # A job that rehearses on CPUs shares out GPUs that are only names.
        named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        named = named if all(named) and len(named) >= count else [*map(str, range(count))]
        entries = gpus.visible() if device_type(self.platform) == "cuda" else named
        cpus = self.platform.n_cpus_per_node or slurm_job.cpus_here() or self.node.cpus()
        host, order = slurm_job.node_name() or processes.host(), os.environ.get("CUDA_DEVICE_ORDER")
        address = own_sockets.new_name()
        return Seat(self.node.index, host, cpus, entries[:count], address, order, count > 0)

    def _hold(self) -> Done:
        node, next_look = self.node, 0.0
        while True:
            node.events.wait(next_look - time.monotonic())
            ended = processes.reap()[0]
            self._warm = {key: one for key, one in self._warm.items() if one[0].pid not in ended}
            self._keeping = self._keeping if self._keeping not in ended else 0
            if not node.events.nudged and time.monotonic() < next_look:
                continue
            node.events.nudged, next_look = False, time.monotonic() + _LOOK_EVERY
            names = self.attempt.names()
            if (failure := node.abandoned()) or is_called_off(names):
                return node.done(failures=[*filter(None, [failure])], stopped=True)
            node.meter.tick(held=range(self.platform.n_gpus_per_node) if self._keeping else ())
            if _RELEASED in names:
                return node.done()
            self._note_use()

    def _note_use(self) -> None:
        """Work out since when the allocation has been idle, and act on that."""
        node, terms, now = self.node, self.job.manifest.terms, time.time()
        if node.door and node.door.has_visitors():
            records.make_folder(self._queue.path)
            records.mark(self._queue.path / f"visit-{int(now) // 20}")
        if node.index and not self.platform.keep_alive:
            return
        listed = self._queue.listed(fresh=True)
        visit = max(numbered(listed.names(), "visit"), default=0)
        signs, is_visited = len(listed.names()), now // 20 <= visit + 1
        is_used = self._census.living(listed) or is_visited
        since = None if is_used else now if signs != self._signs else self._idle_since or now
        if node.index == 0 and (since != self._idle_since or not isinstance(self._signs, int)):
            records.write(self.attempt.path / ACTIVITY, Activity(since))
        self._signs, self._idle_since = signs, since
        if since is None:
            self._give_gpus_back()
        elif node.index == 0 and terms and now - since >= terms.idle:
            self.attempt.mark(_RELEASED)
            node.events.nudged = True
        elif self.platform.keep_alive and self._keeping is None:
            self._keeping = node.events.run_forked(self._keep_gpus)

    def _keep_gpus(self) -> int:
        """Hold this node's GPUs until a signal comes, in a process that takes CUDA with it."""
        from ...keepalive.held_time import HeldTime
        from ...keepalive.keeper import Keeper, refusal

        events, settings = Events(), self.platform.keep_alive
        if not self.job.manifest.site.allow_keep_alive:
            raise DdpwError(f"keep_alive holds nothing: {refusal(self.platform.target)}.")
        if not settings or device_type(self.platform) == "cpu":
            raise DdpwError("keep_alive holds nothing: the allocation has no GPU.")
        keeper = Keeper(dataclasses.replace(settings, gpu_ids=None))
        with HeldTime(self.node.launch, in_task=True).counting(keeper), keeper:
            while not events.terminations:
                events.wait(60)
        return 0

    def _give_gpus_back(self) -> None:
        if keeper := self._keeping:
            processes.send(keeper, signal.SIGTERM)
            give_up = time.monotonic() + 5
            while os.waitpid(keeper, os.WNOHANG)[0] == 0:
                if time.monotonic() > give_up:
                    processes.send(keeper, signal.SIGKILL)
                time.sleep(0.01)
            self._keeping = None

    def _answer(self) -> None:
        """Tell a run that is about to start where its warm agent is, if it can have one."""
        if connection := own_sockets.accept(self._listener):
            with connection, suppress(OSError):
                connection.settimeout(10)
                wish = own_sockets.receive(connection)[0]
                self._give_gpus_back()
                is_possible = wish["key"] and wish["mounts"] == hand_over.mounts_identity()
                own_sockets.send(connection, self._warm_agent(wish) if is_possible else None)

    def _warm_agent(self, wish: dict[str, Any]) -> str:
        known = self._warm.pop(wish["key"], None)
        if known:
            try:
                own_sockets.connect(known[1]).close()
            except OSError:
                known = None
        self._warm[wish["key"]] = known = known or _start_warm_agent(wish)
        for key in list(self._warm)[:-_MOST_WARM]:
            self._warm.pop(key)[0].kill()  # The runs that it has forked go on.
        return known[1]


def _start_warm_agent(wish: dict[str, Any]) -> tuple[subprocess.Popen[bytes], str]:
    address = own_sockets.new_name()
    with own_sockets.listen(address) as listener:
        process = subprocess.Popen(
            [*wish["command"], str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            cwd=wish["cwd"],
            env=wish["environment"],
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return process, address
