"""The metadata calls of trials, of nodes and of `ddpw logs -f`, which a shared file system pays."""

import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator

from tests.sandbox import Sandbox

from .harness import Row, project
from .tracing import Trace

_TRIALS = 200
_SETTLING, _COUNTED = 30, 30
"""The seconds that a quiet job gets to slow its polling down, and those that are then counted."""


def _traced_job(box: Sandbox, command: str, *arguments: object) -> Trace:
    """Trace a job on this machine from its submission to its end, with no caller that waits."""
    trace = Trace(box.root)
    job = box.run(*trace.prefix, "ddpw", command, *arguments).stdout.strip()
    box.ddpw("wait", job)  # This fails unless the job has completed.
    return trace


def _share(calls: Counter[str], among: int, title: str) -> float:
    """Return the calls for each trial, node or second, and list the commonest on standard error."""
    common = "".join(f"\n{count / among:8.1f}  {kind}" for kind, count in calls.most_common(8))
    print(f"The commonest calls {title}:{common}", file=sys.stderr)
    return calls.total() / among


def trial_calls() -> Iterator[Row]:
    grid = f"i={','.join(map(str, range(_TRIALS)))}"
    with project() as box:
        box.write("empty.py", "def trial(i): return i")
        for workers in (2, 20):
            flags = ("--grid", grid, "--parallelism", workers, "--detach")
            trace = _traced_job(box, "sweep", "empty.py:trial", *flags)
            own = _share(trace.calls(box.home / "jobs"), _TRIALS, f"at {workers} workers")
            every = _share(trace.calls(box.home), _TRIALS, "in all of DDPW_HOME")
            yield Row(f"Calls for a trial, {workers} workers", "", own, "the limit", 40, 1)
            yield Row("The same in all of `DDPW_HOME`", "", every, "the job folder", own)


def start_calls() -> Iterator[Row]:
    """Only the agents count. The submission's fixed cost would make a node of four look dear."""
    each = []
    with project() as box:
        for nodes in (4, 40):
            trace = _traced_job(box, "submit", "--nodes", nodes, "--", "true")
            calls = trace.calls(box.home / "jobs", trace.step("agent"))
            each.append(_share(calls, nodes, f"at {nodes} nodes"))
    yield Row("Calls for a node's start, 40 nodes", "", each[1], "our 4 nodes", each[0], 1.5)


def _quiet_job(box: Sandbox, where: str) -> Iterator[Row]:
    node, follower = Trace(box.root), Trace(box.root)
    task = ["--", "sh", "-c", "echo begun; touch begun; exec sleep 600"]
    submit = ["ddpw", "submit", "--name", "quiet", "--target", box.target]
    if box.lab:  # Slurm starts the node's processes, so strace has to come in as their interpreter.
        line = shlex.join([*node.prefix, sys.executable])
        python = box.write("../python", f'#!/bin/sh\nexec {line} "$@"', executable=True)
        submitting = box.popen(*submit, "--set", f"interpreter={python}", *task)
    else:
        submitting = box.popen(*node.prefix, *submit, *task)
    box.appear("begun")
    following = box.popen(*follower.prefix, "ddpw", "logs", "-f", "quiet")
    start = time.time() + _SETTLING
    time.sleep(_SETTLING + _COUNTED)
    assert following.poll() is None, "the job or its follower ended while calls were counted"
    box.ddpw("cancel", "quiet")
    for process in (submitting, following):
        process.communicate()
    for what, trace, limit in (("a running node", node, 2), ("`ddpw logs -f`", follower, 5)):
        calls = trace.calls(box.home, between=(start, start + _COUNTED))
        rate = _share(calls, _COUNTED, f"of {what}")
        yield Row(f"Calls a second of {what}, {where}", "", rate, "the limit", limit, 1)


def quiet_calls() -> Iterator[Row]:
    with project() as box:
        yield from _quiet_job(box, "local")


def quiet_calls_on_slurm() -> Iterator[Row]:
    with project(on_lab=True) as box:
        yield from _quiet_job(box, "Slurm")
