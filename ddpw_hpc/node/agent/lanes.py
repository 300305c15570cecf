"""Running several trials at once in one worker.

The worker's agent imports once, and forks a lane for each trial that may run at the same time. A
lane is an agent of its own, which claims trials as any worker does.
"""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ...lifecycle.failures import with_memory_kills
from ...lifecycle.markers import ABORT
from ...machine import gpus, processes, slurm_job
from ...machine.gpu_masks import gpu_mask
from ...machine.memory import Kills
from ...machine.signals import NUDGE, Events
from ...spec import packing
from ...spec.errors import DdpwError
from ...spec.platform import device_type
from ...store import records
from ...store.schema import Done, Failure
from ..common import rendezvous, signal_relay, stop_board
from .node_state import Node


class Turnstile:
    """The lock by which a lane gets its GPUs to itself, between the trials of its neighbours.

    Trials pass a gate into a room. One that has to be alone keeps the gate shut until the room is
    empty and it has finished.
    """

    def __init__(self, descriptor: int, group: int) -> None:
        self._descriptor, self._gate, self._room = descriptor, 2 * group, 2 * group + 1

    def _take(self, byte: int, kind: int, pause: Callable[[], object]) -> None:
        while True:
            try:
                fcntl.lockf(self._descriptor, kind | fcntl.LOCK_NB, 1, byte)
                return
            except (BlockingIOError, PermissionError):
                pause()

    @contextmanager
    def inside(self, pause: Callable[[], object], *, alone: bool) -> Iterator[None]:
        """Be in the room during the block. `pause` is called while that has to wait."""
        try:
            self._take(self._gate, fcntl.LOCK_EX, pause)
            self._take(self._room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, pause)
            if not alone:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._gate)
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 2, self._gate)


Lead = Callable[[Node, Turnstile | None], Done]
"""What a lane runs. It has no Turnstile if it shares no GPU."""


def count_for(node: Node, worker: int) -> int:
    """Return how many lanes a worker gets, so that all workers together keep to `parallelism`."""
    most, plan = packing.lanes(node.launch.job.platform), node.launch.job.manifest.sweep
    if not plan or not plan.at_once:
        return most
    each, extra = divmod(plan.at_once, max(plan.parallelism, 1))
    return max(min(each + (worker < extra), most), 1)


class Lanes:
    """The lanes of one worker's attempt."""

    def __init__(self, node: Node, count: int, lead: Lead) -> None:
        self._node, self._count, self._lead = node, count, lead
        self._platform, self._kills = node.launch.job.platform, Kills(node.cgroup)
        self._relays: dict[int, int] = {}
        """The pipe that takes Slurm's signals to each lane, by its process id."""
        self._reports: dict[int, bytearray] = {}

    def run(self) -> Done:
        """Run the lanes until all have ended, and return how the worker has ended."""
        node, ends = self._node, list[Done]()
        with tempfile.TemporaryFile() as lock:
            for number in range(self._count):
                self._start(number, lock.fileno())
            while self._relays:
                node.events.wait(0.25)
                self._pass_on()
                node.meter.tick()
                for pid, code in processes.reap()[0].items():
                    ends += [self._ended(pid, code)] if pid in self._relays else []
        processes.end_descendants()
        return node.done(
            failures=[failure for end in ends for failure in end.failures],
            requeue=any(end.requeue for end in ends),
            stopped=any(end.stopped for end in ends),
            caught=max(end.caught for end in ends),
        )

    def _start(self, number: int, lock: int) -> None:
        relay, report, said = os.pipe(), os.pipe(), bytearray()
        os.set_blocking(relay[1], False)
        self._node.events.watch(report[0], said.extend)
        pid = self._node.events.run_forked(partial(self._live, number, lock, relay[0], report[1]))
        os.close(relay[0])
        os.close(report[1])
        self._relays[pid], self._reports[pid] = relay[1], said

    def _pass_on(self) -> None:
        node = self._node
        nudged, node.events.nudged = node.events.nudged, False
        signals, is_abandoned = node.relay.take(), node.abandoned()
        for pid, pipe in self._relays.items():
            for incoming in signals:
                signal_relay.pass_on(pipe, incoming)
            if is_abandoned:
                processes.send(pid, signal.SIGKILL if node.on_slurm else signal.SIGTERM)
            elif nudged:
                processes.send(pid, NUDGE)

    def _ended(self, pid: int, code: int) -> Done:
        """Return a lane's record. One that has died ends the others, since its claim is open."""
        while self._node.events.wait(0) and not self._reports[pid].endswith(b"\n"):
            pass
        os.close(self._relays.pop(pid))
        if code == 0:
            done = records.decode(json.loads(self._reports[pid]), Done)
        else:
            stop_board.remove_boards_of(pid)
            self._kills.look()
            host = processes.host()
            how = f"was killed by {processes.signal_name(-code)}" if code < 0 else "has failed"
            lost = Failure("killed", f"A trial's agent on {host} {how}.", host=host, exit_code=137)
            done = Done(host, [with_memory_kills(lost, self._kills)], stopped=True)
        if done.failures:
            self._node.attempt.mark(ABORT)
            self._node.events.nudged = True
        return done

    def _live(self, number: int, lock: int, relay: int, report: int) -> int:
        """Be one lane, in a process of its own."""
        processes.adopt_orphans()
        outer, events = self._node, Events()
        group = number % self._platform.trials_per_node  # Lanes fill the GPUs evenly.
        self._narrow(number, group)
        receiver = signal_relay.Receiver(events, relay if outer.on_slurm else None)
        node = dataclasses.replace(outer, events=events, relay=receiver, guard=os.getppid())
        node.port = rendezvous.reserve_port(None, listen=outer.master.store, public=False)
        port = node.port.getsockname()[1]
        node.master = dataclasses.replace(outer.master, address=rendezvous.LOOPBACK, port=port)
        shares_gpus = self._count > group + self._platform.trials_per_node or number != group
        try:
            done = self._lead(node, Turnstile(lock, group) if shares_gpus else None)
        except DdpwError as error:
            done = Done(processes.host(), [Failure("lost", str(error), host=processes.host())])
        with open(report, "wb") as file:
            file.write(records.encode(done).strip() + b"\n")
        return 0

    def _narrow(self, number: int, group: int) -> None:
        """Give this lane its group's GPUs, and its part of the CPUs."""
        platform, parts = self._platform, packing.lanes(self._platform)
        if each := packing.gpus_of_trial(platform):
            named = [*filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))]
            every = gpus.visible() if device_type(platform) == "cuda" else named
            os.environ.update(gpu_mask(every[group * each :][:each]) if every else {})
        slurm_job.divide_cpus(parts)
        # Cores can be shared out only where all that this process may use are the worker's own.
        if hasattr(os, "sched_getaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            if parts <= len(cores) <= self._node.cpus() and self._node.alone:
                size = len(cores) // parts
                os.sched_setaffinity(0, cores[number * size :][:size])
