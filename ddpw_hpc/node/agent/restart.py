"""Going on to the next attempt on the same nodes, without the queue and without new imports.

The first node decides. It marks that it will before it records its own end, so the other nodes
know whether there is a decision to wait for.
"""

from __future__ import annotations

import dataclasses
import math
import re
import time
from collections.abc import Callable

from ...lifecycle import attempts, verdict
from ...lifecycle.markers import ABORT, DECIDED, DECIDING, is_replaced
from ...store.folder import Attempt, numbered
from ...store.schema import Begin, Done, End
from ..common.lookout import Lookout
from .node_state import Node

_FOR_OTHER_NODES, _FOR_THE_DECISION = 15.0, 90.0
_OF_THE_TASK = ("exception", "exit", "peer", "result", "signal")
_OF_THE_MACHINE = re.compile(
    r"ECC error|uncorrectable|unspecified launch failure|devices? (is|are) busy or unavailable"
    r"|fallen off the bus|CUDA (error: )?unknown error|nccl(System|UnhandledCuda|Remote)Error"
    r"|Input/output error|No space left on device"
)


def record_end(node: Node, done: Done) -> Attempt | None:
    """Record how this node's ranks ended. Return the next attempt, if this agent is to run it."""
    attempt = node.attempt
    stays = attempts.may_restart_in_place(node.launch.job) and not done.signalled
    stays = stays and node.has_ranks and not node.abandoned()
    decides = stays and node.index == 0 and bool(done.failures or ABORT in attempt.names())
    if decides:
        attempt.mark(DECIDING)
    attempt.write(f"done-{node.index}", dataclasses.replace(done, stays=stays))
    if done.failures:
        attempt.mark(ABORT)
    if decides:
        try:
            _decide(node)
        finally:
            attempt.mark(DECIDED)
    elif stays and node.index:
        _hear_decision(node)
    else:
        return None
    following = attempts.in_force(node.launch, attempt)
    return None if following.number == attempt.number else following


def _wait(node: Node, condition: Callable[[list[str]], object], seconds: float) -> list[str]:
    """Return the names in the attempt's folder once they meet a condition, or the wait is over."""
    lookout = Lookout(node.attempt, nodes=node.launch.job.platform.n_nodes)
    give_up = time.monotonic() + seconds
    while not condition(names := lookout.names(waiting=True)):
        if node.abandoned() or time.monotonic() > give_up:
            break
        node.events.wait(lookout.pause())
    return names


def _hear_decision(node: Node) -> None:
    def is_over(names: list[str]) -> bool:
        return "done-0.json" in names or is_replaced(names)

    names = _wait(node, lambda names: is_over(names) or ABORT in names, math.inf)
    if DECIDING in (names if is_over(names) else _wait(node, is_over, _FOR_OTHER_NODES)):
        _wait(node, lambda names: DECIDED in names, _FOR_THE_DECISION)


def _decide(node: Node) -> None:
    """Close the attempt and open the next, if `retry` allows one and the nodes seem healthy."""
    launch, attempt, nodes = node.launch, node.attempt, node.launch.job.platform.n_nodes
    names = _wait(node, lambda n: len(numbered(n, "done", ".json")) == nodes, _FOR_OTHER_NODES)
    evidence = verdict.gather(launch.job, launch, attempt)
    is_disturbed = evidence.interruption or node.on_notice(names) or is_replaced(names)
    staying = [done for done in evidence.done.values() if done.stays and not done.memory_kills]
    if is_disturbed or len(staying) < nodes or launch.end() or not node.begin:
        return
    end = verdict.judge(evidence)
    if not _is_tasks_fault(end) or attempts.final_end(launch, attempt, end):
        return
    if not attempts.close(launch, launch, attempt):
        attempts.open_next(launch, launch, _begin_after(node, node.begin))


def _is_tasks_fault(end: End) -> bool:
    failure = end.failure
    if end.reason != "failed" or not failure or failure.kind not in _OF_THE_TASK:
        return False
    return not _OF_THE_MACHINE.search(failure.message + failure.traceback)


def _begin_after(node: Node, before: Begin) -> Begin:
    """Return the next attempt's record. Only a batch job's time limit does not start again."""
    now, job, deadline = time.time(), node.launch.job, before.deadline
    if job.platform.timeout_min and not job.kind.batch:
        deadline = min(before.held_until or math.inf, now + job.platform.timeout_min * 60)
    return dataclasses.replace(
        before, time=now, deadline=deadline, log_offset=node.launch.log_size(), in_place=True
    )
