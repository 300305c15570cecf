"""Asking a running job's agents for their ranks' stacks, through the job folder."""

from __future__ import annotations

import time

from ...node.common import stacks
from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...spec.states import State
from ...store import records
from ...store.folder import JobFolder
from ...store.schema import Stacks
from ..monitor.status import status
from ..trial import Trial, stage_of

_PATIENCE = 15.0


def ask(job: JobFolder, trial: Trial | None = None) -> list[Stacks]:
    """Return the stacks of a running job's or trial's ranks, from the nodes that answer in time."""
    state = trial.state if trial else status(job).state
    attempt = stage_of(trial) if trial else job.current().last_attempt()
    if state.is_final or state is State.PENDING or attempt is None:
        raise DdpwError(
            f"Job {job.id} is {state}, so it has no stacks. `ddpw status {job.id}` says more."
        )
    if job.manifest.terms:
        raise DdpwError(f"Job {job.id} is a held allocation, and has no ranks. Name a run in it.")
    if job.manifest.in_process:
        raise DdpwError(
            f"Job {job.id} runs inside its caller, with no agent to ask. Use run() or submit()."
        )
    if job.manifest.away:
        return _ask_there(job, trial)
    request, deadline = time.time_ns(), time.monotonic() + _PATIENCE
    attempt.mark(f"{stacks.REQUEST}-{request}")
    try:
        while True:
            time.sleep(0.1)
            answers = stacks.answers(attempt, request)
            silent = set(range(job.platform.n_nodes)) - answers.keys() - attempt.done().keys()
            if not silent or time.monotonic() > deadline:
                break
    finally:
        for path in attempt.path.glob(f"stack*-{request}*"):
            path.unlink(missing_ok=True)
    hosts = {node: arrival.host for node, arrival in attempt.arrivals().items()}
    names = ", ".join(hosts.get(node, f"node {node}") for node in sorted(silent))
    if not answers:
        why = f"{names} may still be starting, or be down" if silent else "its ranks have ended"
        raise DdpwError(f"No node of job {job.id} answered: {why}.")
    if silent:
        warn(f"{names} did not answer.")
    return list(answers.values())


def _ask_there(job: JobFolder, trial: Trial | None) -> list[Stacks]:
    """Ask a job that is away for its stacks. Its first host passes the question to the others."""
    from ...targets.remote import places

    index = trial.index if trial else None
    owners = (p for p in job.places() if index is None or not p.part or index < p.part.stop)
    nodes = places.ask(job, next(owners), "stacks", trial=index)
    return [records.decode(node, Stacks) for node in nodes]
