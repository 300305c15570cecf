"""The agent's view of one rank: its process, its pipes and how it ended."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Mapping

from ...lifecycle import failures
from ...machine import processes
from ...machine.secrets import Mask
from ...store import records
from ...store.folder import Attempt
from ...store.schema import Failure
from ..common import stacks
from ..common.stop_board import Board
from ..rank import rank, rank_variables
from ..rank.log_writer import Log, log_paths
from .node_state import Node


class RankProcess:
    """One forked rank, with its log, its reports and its exit code."""

    def __init__(
        self,
        node: Node,
        stage: Attempt,
        board: Board,
        number: int,
        trial: int | None,
        extra: Mapping[str, str] | None = None,
    ) -> None:
        """Fork the rank, with `extra` variables besides its own."""
        job = node.launch.job
        self.rank = number
        self.log = Log(log_paths(job, stage, number, trial), node.secrets.values())
        self.started: float | None = None
        """When its task began, after the imports and the rendezvous."""
        self.failure: Failure | None = None
        self.code: int | None = None
        self.ended_at: float | None = None
        self.dump = b""
        self._owes_result = job.manifest.kind in ("wrapper", "remote")
        self._mask = Mask(node.secrets.values())
        self._unread = b""

        # Before the fork: after it, every object that is touched costs a copied page.
        environment = rank_variables.for_rank(job, stage, node.master, number, trial) | node.secrets
        environment.update(extra or {})
        output, reports, dumps = os.pipe(), os.pipe(), os.pipe()
        node.events.watch(output[0], self.log.write)
        node.events.watch(reports[0], self._on_report)
        node.events.watch(dumps[0], self._on_dump)
        self.pid = node.events.fork()
        if self.pid == 0:
            try:
                os.setpgid(0, 0)
                if node.bindings:
                    os.sched_setaffinity(0, node.bindings[number % len(node.bindings)])
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(output[1], 1)
                os.dup2(output[1], 2)
                os.close(output[1])
                if node.port:
                    node.port.close()
                os.environ.update(environment, DDPW_BOARD=board.path, DDPW_MEMBER=str(number))
                work = rank.Assignment(
                    str(stage.path), stage.number, number, trial, reports[1], dumps[1]
                )
                rank.start(node.launch, work, fresh=node.fresh)
            finally:
                os._exit(1)
        for pipe in (output, reports, dumps):
            os.close(pipe[1])

    def _on_dump(self, data: bytes) -> None:
        self.dump += data

    def _on_report(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for message in map(json.loads, lines):
            if "started" in message:
                self.started = time.monotonic()
            elif "returned" in message:
                self._owes_result = False
            else:
                self.failure = self._mask.failure(records.decode(message["failure"], Failure))

    def send(self, number: int) -> None:
        """Signal the rank and the children that share its process group."""
        if self.code is None:
            processes.send(-self.pid, number)
            if os.getpgid(self.pid) != self.pid:  # It has not yet created its own process group.
                processes.send(self.pid, number)

    def ended(self, code: int, *, requeued: bool, stopped: bool) -> None:
        """Note the rank's exit code, and describe its failure if it has not reported one itself.

        `requeued` says that it asked for a requeue, and `stopped` that the agent had asked it to
        end.
        """
        self.code, self.ended_at = code, time.time()
        clean = code == 0 and not self._owes_result
        ours = stopped and (code >= 0 or -code in (signal.SIGTERM, signal.SIGKILL))
        left = requeued and (code >= 0 or -code == signal.SIGKILL)  # A trainer kills its shell.
        if self.failure or clean or ours or left:
            return
        crash = self.dump.decode(errors="replace").partition("Fatal Python error")[2]
        where = stacks.readable(crash, crashed=True)
        where = f"Traceback (most recent call last):\n{where}\n" if where else ""
        self.failure = self._mask.failure(
            failures.from_exit(code, self.rank, where, self.log.tail())
        )
        if crash:
            self.log.write(f"Fatal Python error{crash}".encode())
