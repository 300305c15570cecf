"""`engine="ray"`, which starts a Ray cluster on the job's nodes and runs the task once on its head.

The head starts first, and each node writes `ray-K.json` when it is up. The task starts when all
have. Ray's processes descend from the agent, so they end as a rank's children do.
"""

from __future__ import annotations

import dataclasses
import math
import signal
import socket
import time

from ...lifecycle.markers import RAY_OVER
from ...machine import processes
from ...spec.environment import marked
from ...spec.errors import DdpwError
from ...spec.units import show_seconds
from ...store.folder import Attempt, numbered
from ...store.schema import Arrival, Done, Failure
from ..common import ray_setup, rendezvous
from ..rank.rank_variables import Master
from . import ray_process
from .gang import Gang
from .node_state import Node
from .rank_process import RankProcess
from .ray_process import RayNode

_START_TIMEOUT = 300.0


class RayGang(Gang):
    """A gang that runs this node's part of Ray and, on the first node, the task as its one rank."""

    def __init__(self, node: Node, stage: Attempt, trial: int | None = None) -> None:
        super().__init__(node, stage, trial)
        self._ray: RayNode | None = None
        self._head = self._own = ""
        self._is_announced = self._is_over = False
        self._task_port: socket.socket | None = None

    def run(self) -> Done:
        try:
            done = super().run()
        finally:
            if self._ray and not processes.HAS_PROC:
                processes.send(-self._ray.pid, signal.SIGKILL)
            if self._task_port:
                self._task_port.close()
            ray_setup.remove(self._node.attempt, self._node.index)
        never_ran = self._node.index == 0 and not self._children
        return dataclasses.replace(done, stopped=done.stopped or never_ran)

    def _start(self) -> None:
        if self._node.index == 0:
            own = rendezvous.numeric(self._node.master.address)
            self._start_ray(own, own)

    def _start_ray(self, own: str, head: str) -> None:
        self._own = own
        self._head = f"{f'[{head}]' if ':' in head else head}:{self._node.master.port}"
        self._ray = RayNode(self._node, self._stage, self._trial, own, self._head)

    def _is_active(self) -> bool:
        return bool(self._running()) or not (self._is_over or self._stopped_at)

    def _is_starting(self) -> bool:
        return not (self._children if self._node.index == 0 else self._is_announced)

    def _limit(self) -> float:
        return super()._limit() if self._children else math.inf

    def _signs(self) -> int:
        """Return a number that grows with signs of life, and always grows while Ray starts.

        A slow start of Ray is not a hang, because it has a time limit of its own.
        """
        return time.monotonic_ns() if self._is_starting() else super()._signs()

    def _is_waiting(self) -> bool:
        return super()._is_waiting() or self._is_starting()

    def _act_on(self, names: list[str], outer: list[str]) -> None:
        try:
            if not self._is_over:
                self._tend(names)
        except DdpwError as error:
            self._fail(Failure("start", str(error), host=processes.host()))
        super()._act_on(names, outer)

    def _tend(self, names: list[str]) -> None:
        """Check Ray's health, go on with its start, and notice when the task is over."""
        node, failure = self._node, self._ray and self._ray.check()
        # Slurm's SIGTERM ends Ray too. That is no failure, and the task may still be saving.
        if failure and (self._is_starting() or not node.events.terminations):
            self._own_failure = self._own_failure or failure
            self._stop_in(0)
        elif self._stop_time < math.inf:
            return
        elif self._is_starting():
            self._advance(names)
        elif node.index > 0:
            self._is_over = RAY_OVER in names
        elif not self._running():
            self._is_over = True
            self._stage.mark(RAY_OVER)

    def _advance(self, names: list[str]) -> None:
        """Take the next action that is due: start Ray here, announce it, or start the task."""
        node, up = self._node, set(numbered(names, "ray", ".json"))
        if not self._ray and 0 in up:
            head = self._stage.by_node("ray", Arrival)[0].addresses[0]
            self._start_ray(rendezvous.address_towards(head), head)
        elif self._ray and self._ray.is_up and not self._is_announced:
            arrival = Arrival(processes.host(), self._ray.pid, [self._own])
            self._stage.write(f"ray-{node.index}", arrival)
            self._is_announced = True
            up.add(node.index)
        if node.index > 0 or not self._ray:
            return
        if not (absent := sorted(set(range(self._platform.n_nodes)) - up)):
            self._start_task()
        elif time.monotonic() - self._forked > _START_TIMEOUT:
            arrivals = node.attempt.arrivals()
            hosts = ", ".join(arrivals[index].host for index in absent if not index or 0 in up)
            message = (
                f"Ray had not started on {hosts} after {show_seconds(_START_TIMEOUT)}. Its nodes "
                f"must reach each other on any port, and the head at {self._head}."
            )
            self._fail(self._ray.failure("start", message))

    def _start_task(self) -> None:
        # Ray has the job's port. MASTER_PORT is for a task that makes a group of one.
        self._task_port = rendezvous.reserve_port(None, listen=False, public=False)
        master = Master(rendezvous.LOOPBACK, self._task_port.getsockname()[1])
        node, self._forked = dataclasses.replace(self._node, master=master), time.monotonic()
        extra = marked(ray_process.settings(self._head), "RAY", also=["RAY_AUTH_TOKEN"])
        self._children.append(RankProcess(node, self._stage, self._board, 0, self._trial, extra))
