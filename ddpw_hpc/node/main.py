"""The steps that a batch script, or one of our processes, asks a fresh interpreter to run."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

from ..machine.exits import exit_with
from ..machine.garbage import uncollected
from ..machine.signals import Events
from ..store import outages
from ..store.folder import Attempt, Launch, Run, Worker, launch_at


def _attempt_at(launch: Launch, path: str) -> tuple[Run, Attempt]:
    run = Worker(Path(path).parent) if launch.job.manifest.sweep else launch
    return run, run.attempt(int(path.rpartition("-")[2]))


def _step(step: str, launch: Launch, arguments: list[str]) -> int:
    if step == "supervise":
        with uncollected():
            from .supervision.supervisor import supervise

        return supervise(launch)
    if step == "span":
        with uncollected():
            from .supervision.multi_host import supervise_node

        return supervise_node(launch, arguments[0])
    if step == "begin":
        with uncollected():
            from .supervision.batch_steps import begin

        return begin(launch)
    if step == "ray":
        from .agent.ray_start import start

        return start(arguments)
    if step == "visit":
        from .common.frames import join_streams

        return join_streams(arguments[0])
    if step == "warm":
        from .agent import sweep_agent  # noqa: F401  Each run would otherwise import the agents.
        from .agent.warm_agent import keep_warm

        return keep_warm(launch, int(arguments[0]), _be_agent)
    if step == "rank":
        from .common import mpi_programs
        from .rank.rank import resume

        mpi_programs.watch(launch)
        resume(launch, arguments[0])
    if step != "finish":
        from .common import outer_environment

        outer_environment.restore(launch.job.platform, under_srun=step == "guard")
    run, attempt = _attempt_at(launch, arguments[0])
    if step == "setup":
        from .common.setup_output import store

        return store(launch.job, attempt)
    if step == "finish":
        with uncollected():
            from .supervision.batch_steps import finish

        return finish(launch, run, attempt, status=int(arguments[1]))
    if step == "guard":
        with uncollected():
            from .supervision.slurm_guard import guard_node

        return guard_node(launch, run, attempt, partial(serve, launch, attempt))
    return serve(launch, attempt, int(arguments[1]), Events())


def serve(
    launch: Launch, attempt: Attempt, index: int, events: Events, relay: int | None = None
) -> int:
    """Run the agent of node `index`, in this process or in a warm one. Return its exit status."""
    if launch.job.kind.held:
        from .common.hand_over import to_warm_agent

        if (status := to_warm_agent(launch, attempt, index, events, relay)) is not None:
            return status
    return _be_agent(launch, str(attempt.path), index, events, relay)


def _be_agent(launch: Launch, path: str, index: int, events: Events, relay: int | None) -> int:
    with uncollected():
        from .agent.agent import Agent
        from .agent.node_state import Node
        from .agent.sweep_agent import SweepAgent

    run, attempt = _attempt_at(launch, path)
    node = Node.here(launch, attempt, index, events, relay)
    if launch.job.manifest.terms:
        from .agent.holder import Holder

        return Holder(run, node).serve()
    return (SweepAgent if launch.job.manifest.sweep else Agent)(run, node).serve()


def main() -> None:
    """Run the step that the command line names, and exit with its status."""
    launch = launch_at(sys.argv[2])
    with outages.relying_on(launch.job.path):
        exit_with(lambda: _step(sys.argv[1], launch, sys.argv[3:]))
