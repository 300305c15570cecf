"""Starting, watching and ending a gang: the ranks of one attempt or try on one node."""

from __future__ import annotations

import math
import os
import signal
import time
from contextlib import suppress

from ...lifecycle.failures import with_memory_kills
from ...lifecycle.markers import ABORT, is_called_off, is_replaced, notice_period
from ...machine import processes
from ...machine.memory import Kills
from ...machine.signals import FOR_THE_TASK, pause_after
from ...spec.errors import StoreError
from ...spec.messages import warn
from ...spec.units import show_seconds
from ...store.folder import Attempt, numbered
from ...store.schema import Done, Failure, Stacks
from ..common import rendezvous, stacks
from ..common.lookout import Lookout
from ..common.stop_board import Board
from ..frameworks.resume_watch import ResumeWatch
from .hang_watch import HangWatch
from .node_state import Node
from .rank_process import RankProcess
from .rank_signals import RankSignals
from .stop_agreement import StopAgreement

# The time between SIGTERM and SIGKILL. With a second for the abort to reach the other nodes, all
# of them stop within 10 s.
_GRACE = 4.0
# A rank that lost its peer often reports before the peer's own end is seen.
_WAIT_FOR_CAUSE = 0.3


class Gang:
    """The ranks of one attempt or try on this node, which are started and ended together."""

    def __init__(self, node: Node, stage: Attempt, trial: int | None = None) -> None:
        self._node, self._stage, self._trial = node, stage, trial
        self._platform = platform = node.launch.job.platform
        self._board = Board.create(platform.n_procs_per_node)
        self._agreement = StopAgreement(self._board, stage, node.index, platform.n_nodes)
        self._hangs = platform.hang_timeout and HangWatch(
            platform.hang_timeout, stage, node.index, platform.n_nodes
        )
        self._resuming = ResumeWatch(platform) if platform.auto_resume and not node.index else None
        self._signals, self._kills = RankSignals(node, self._board), Kills(node.cgroup)
        # What concerns the whole of a sweep's worker comes with a nudge, or is rare.
        self._lookout = Lookout(stage, is_quiet=True)
        self._outer = Lookout(node.attempt, 5, is_quiet=True) if stage != node.attempt else None
        self._children: list[RankProcess] = []
        self._store: int | None = None
        self._own_failure: Failure | None = None
        self._forked = time.monotonic()
        self._stop_time = math.inf
        """When to send SIGTERM."""
        self._stopped_at: float | None = None
        """When SIGTERM was sent, by the wall clock."""
        self._cut_short = False
        self._others_done = platform.n_nodes == 1 or node.index > 0
        self._answered: set[int] = set()

    def run(self) -> Done:
        """Run the ranks until they have ended, and return the record of how this node ended."""
        try:
            self._start()
            self._watch()
            self._node.events.await_heralded()
            self._signals.deliver(self._children)
            self._kills.look()
        finally:
            self._clear_up()
        failures = [child.failure for child in self._children if child.failure]
        if self._stopped_at is not None:  # What a rank raises on being stopped does not count.
            failures = [f for f in failures if f.time < self._stopped_at or f.kind == "signal"]
        asked = [self._board.asked_requeue(local) for local in range(len(self._children))]
        well = [c.rank for c in self._children if c.code == 0 and not c.failure]
        failures = [with_memory_kills(failure, self._kills) for failure in failures]
        return self._node.done(
            failures=[self._own_failure, *failures] if self._own_failure else failures,
            finished=well,
            requeue=any(asked),
            stopped=self._cut_short,
            calls=self._board.calls(),
            caught=self._signals.caught(self._children),
            said_stop=self._board.has_said_stop(),
            memory_kills=self._kills.count,
            log_sizes={str(child.rank): child.log.stored for child in self._children},
        )

    def _start(self) -> None:
        node, size = self._node, self._platform.n_procs_per_node
        if node.port and node.master.store:
            self._store = node.events.fork()
            if self._store == 0:
                for number in FOR_THE_TASK:
                    signal.signal(number, signal.SIG_IGN)  # Some sites signal every process.
                rendezvous.serve_store(node.port)
        for rank in range(node.index * size, (node.index + 1) * size):
            self._children.append(RankProcess(node, self._stage, self._board, rank, self._trial))

    def _running(self) -> list[RankProcess]:
        return [child for child in self._children if child.code is None]

    def _is_active(self) -> bool:
        """Whether this node still has work of its own."""
        return bool(self._running())

    def _is_waiting(self) -> bool:
        """Whether this node waits for a file from another."""
        return self._agreement.under_way or not self._is_active()

    def _signs(self) -> int:
        """Return a number that grows whenever a rank starts, prints or sends a heartbeat."""
        return self._board.beats() + sum(c.log.size + bool(c.started) for c in self._children)

    def _watch(self) -> None:
        """Watch the ranks until they have ended, and stop them when that is due.

        The first node stays until the others are done, because it hosts the TCPStore and judges
        hangs.
        """
        events, next_look = self._node.events, self._forked + 0.02
        while self._is_active() or not (self._others_done or self._stopped_at):
            events.wait(min(next_look, self._next_alarm()) - time.monotonic())
            self._collect()
            now = time.monotonic()
            if now >= next_look or events.nudged or not self._is_active():
                self._look()
                pause = 0.05 if self._is_waiting() else pause_after(now - self._forked)
                next_look = now + max(0.02, min(pause, self._lookout.pause()))
            if now >= self._stop_time:
                self._stop(now)
            if now > self._stop_time + _GRACE + 5:  # Even SIGKILL has not ended what is left.
                break

    def _next_alarm(self) -> float:
        now, limit = time.monotonic(), self._limit()
        alarms = (self._stop_time, self._stop_time + _GRACE, limit, limit - self._notice())
        return min((alarm for alarm in alarms if alarm > now), default=math.inf)

    def _limit(self) -> float:
        """Return when `timeout_seconds` runs out, counted from the first start of the task.

        Imports do not count. So that they cannot take for ever, the count begins 120 s after the
        fork for as long as no rank has started.
        """
        started = [child.started for child in self._children if child.started is not None]
        return min(started, default=self._forked + 120) + (
            self._platform.timeout_seconds or math.inf
        )

    def _notice(self) -> float:
        return notice_period(self._platform.stop_notice, self._platform.timeout_seconds or 0)

    def _collect(self) -> None:
        """Note which ranks have ended, and schedule the stop after a failure or a timeout."""
        codes = processes.reap()[0]
        if codes:
            self._node.events.wait(0)  # Their last output and reports are still in the pipes.
        if self._store in codes:
            self._store = None
        for local, child in enumerate(self._children):
            if child.pid in codes and child.code is None:
                asked = self._board.asked_requeue(local)
                child.ended(codes[child.pid], requeued=asked, stopped=self._stopped_at is not None)
            if child.failure:
                self._kills.look()
                self._stop_in(_WAIT_FOR_CAUSE if child.failure.kind == "peer" else 0)
        self._signals.deliver(self._children)
        if time.monotonic() >= self._limit() and self._running():
            limit = show_seconds(self._platform.timeout_seconds or 0)
            self._fail(
                Failure("timeout", f"The task ran past its limit of {limit} (timeout_seconds).")
            )

    def _stop_in(self, seconds: float) -> None:
        self._stop_time = min(self._stop_time, time.monotonic() + seconds)

    def _fail(self, failure: Failure | None) -> None:
        if failure and self._stop_time == math.inf:
            self._own_failure = failure
            self._stop_in(0)

    def _look(self) -> None:
        """Act on what is in the stage's folder, check for a hang, and sample the usage."""
        node = self._node
        if not self._is_active() and self._others_done:
            return
        nudged, node.events.nudged = node.events.nudged, False
        names = self._lookout.names(at_once=nudged, waiting=self._is_waiting())
        self._act_on(names, self._outer.names(at_once=nudged) if self._outer else names)
        if self._hangs:
            self._fail(self._hangs.check(self._signs()))
        self._kills.look()
        gpus = self._platform.n_gpus_per_node or 1
        node.meter.tick(held={rank % gpus for rank in self._board.holding()})

    def _act_on(self, names: list[str], outer: list[str]) -> None:
        """Act on the `names` in the stage's folder, and on those in the attempt's `outer` one."""
        node = self._node
        self._fail(node.abandoned())
        if is_replaced(outer):  # The ranks get no time to save, since the next attempt may run.
            self._cut_short = True
            processes.kill_descendants()
        if ABORT in names or is_called_off(outer):
            self._stop_in(0)
        if len(numbered(names, "done", ".json")) == self._platform.n_nodes - 1:
            self._others_done = True
        near_limit = time.monotonic() >= self._limit() - self._notice()
        self._agreement.advance(names, wanted=near_limit or node.on_notice(outer))
        if self._resuming and self._children:
            self._resuming.check(names, self._children[0].started, self._children[0].log.write)
        for request in set(stacks.requests(names)) - self._answered:
            self._answer(request)

    def _answer(self, request: int) -> None:
        """Collect the ranks' stacks, and write them as this node's answer to a request."""
        self._answered.add(request)
        is_python = self._node.launch.job.manifest.kind != "command"
        asked = self._running()
        for child in asked if is_python else ():
            child.dump = b""
            processes.send(child.pid, stacks.STACK_SIGNAL)
        deadline = time.monotonic() + 1
        while is_python and time.monotonic() < deadline and not all(c.dump for c in asked):
            self._node.events.wait(0.05)
        while self._node.events.wait(0.1) and time.monotonic() < deadline:
            pass  # faulthandler writes a few bytes at a time.
        silent = (
            "  (no answer: it is stopped or starting)" if is_python else "  (not a Python task)"
        )
        by_rank = {str(child.rank): "  (has ended)" for child in self._children}
        for child in asked:
            by_rank[str(child.rank)] = (
                stacks.readable(child.dump.decode(errors="replace")) or silent
            )
        with suppress(StoreError):
            self._stage.write(
                f"stacks-{request}-{self._node.index}", Stacks(processes.host(), by_rank)
            )

    def _stop(self, now: float) -> None:
        """Send the ranks SIGTERM on the first call, and SIGKILL once their grace time is over."""
        if self._stopped_at is None:
            self._collect()
            self._stopped_at = time.time()
            self._board.halt()
            if self._platform.n_nodes > 1:
                with suppress(StoreError):
                    self._stage.mark(ABORT)
            for child in self._running():
                if not child.failure:  # One that failed is on its way out, through atexit.
                    self._cut_short = True
                    child.send(signal.SIGTERM)
        elif now >= self._stop_time + _GRACE:
            for child in self._running():
                child.send(signal.SIGKILL)

    def _clear_up(self) -> None:
        """End whatever the ranks left behind, giving helpers such as `tee` a moment to finish."""
        events = self._node.events
        if self._store:
            processes.send(self._store, signal.SIGKILL)
        start, asked = time.monotonic(), False
        while processes.reap()[1] and (waited := time.monotonic() - start) < 1.2:
            if waited > 0.2 and not asked:
                asked = True
                for pid in processes.descendants():
                    processes.send(pid, signal.SIGTERM)
            events.wait(0.02)
        for child in self._children if not processes.HAS_PROC else ():
            processes.send(-child.pid, signal.SIGKILL)
        processes.end_descendants()
        events.wait(0)
        events.close_pipes()
        self._signals.close()
        with suppress(OSError):
            os.unlink(self._board.path)
        for child in self._children:
            child.log.close()
            if child.log.error:
                with suppress(OSError):
                    warn(f"part of rank {child.rank}'s log was lost: {child.log.error}")
