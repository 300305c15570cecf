"""Running as one rank of a job whose processes the user's own srun has already started."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from ...lifecycle import attempts, failures
from ...machine import processes, secrets, slurm_job
from ...machine.signals import pause_after
from ...node.common import mpi_programs, rendezvous
from ...node.rank import rank_variables
from ...node.rank.log_writer import Log, log_paths
from ...spec.errors import DdpwError, PlatformError
from ...spec.jobspec import JobSpec
from ...spec.messages import warn
from ...spec.platform import Platform, given_fields
from ...spec.site import LOCAL
from ...store import records
from ...store.folder import Attempt, JobFolder, numbered
from ...store.schema import Arrival, Begin, Done, End
from ...targets import allocation
from ..submit import job_request
from . import in_process

T = TypeVar("T")
_PATIENCE = 600
_NEEDS_AN_AGENT = (
    "setup",
    "interpreter",
    "retry",
    "after",
    "timeout_seconds",
    "hang_timeout",
    "bind_cpus",
    "auto_resume",
    "allocation",
    "pdb",
)
_calls = itertools.count()


def _platform(asked: Platform, step: slurm_job.Step) -> Platform:
    nodes, given = step.nodes, given_fields(asked)
    if asked.engine == "ray":
        raise PlatformError(
            f"srun has started {step.tasks} copies of this, and engine='ray' runs the task once. "
            "Drop srun: target='allocation' starts Ray on the nodes that are held."
        )
    each, uneven = divmod(step.tasks, nodes)
    sized = {"n_procs_per_node", "n_gpus_per_node"} & given.keys()
    if uneven or given.get("n_nodes", nodes) != nodes or (sized and asked.n_procs_per_node != each):
        raise PlatformError(
            f"srun has started {step.tasks} copies of this on {nodes} node(s), and the Platform "
            f"asks for {asked.n_procs_per_node} ranks on each of {asked.n_nodes}. Make them "
            "agree, with as many on every node; or drop srun and use target='allocation'."
        )
    # The step's own variables say enough, so that a thousand tasks need not each ask Slurm.
    gpus = slurm_job.gpus_here() if allocation.wants_held_gpus(asked) else 0
    return asked.replace(
        target=LOCAL,
        n_nodes=nodes,
        n_procs_per_node=each,
        n_gpus_per_node=gpus or given.get("n_gpus_per_node"),
        n_cpus_per_node=asked.n_cpus_per_node or slurm_job.cpus_here(),
    )


def _await(look: Callable[[], T | None], timeout: float | None = None) -> T:
    start = time.monotonic()
    while not (found := look()):
        if timeout and time.monotonic() - start > timeout:
            raise DdpwError(
                f"Task 0 of this srun did not appear in {timeout} s. Do all nodes see DDPW_HOME?"
            )
        time.sleep(pause_after(time.monotonic() - start))
    return found


def join(spec: JobSpec) -> tuple[JobFolder, End, BaseException | None]:
    """Run this Slurm task's rank, and wait for the job. Return it, its end, and what was raised."""
    step, request = slurm_job.step(), job_request.resolve(spec)
    rank = step.task
    store, platform = request.store, _platform(spec.platform, step)
    spec = dataclasses.replace(spec, platform=platform)
    if rank == 0 and (unused := [name for name in _NEEDS_AN_AGENT if getattr(platform, name)]):
        warn(f"srun has started the ranks already, so {', '.join(unused)} cannot apply.")
    if mpi_programs.would_be_alone(platform, as_slurm_tasks=mpi_programs.has_launcher()):
        mpi_programs.refuse_command(mpi_programs.words_of(spec.kind, spec.command), platform)
    # Every Slurm task derives the same id, from what identifies this job step and this call.
    key = repr([next(_calls), spec.name, *step.identity])
    job = store.job("s" + hashlib.sha256(key.encode()).hexdigest()[:9])
    launch = job.launch(0)
    attempt = launch.attempt(0)
    with ExitStack() as stack:
        if rank == 0:
            in_process.record(
                dataclasses.replace(request, spec=spec),
                store.new_job(job.id, listed_in=request.configured.home),
            )
            port = stack.enter_context(
                rendezvous.reserve_port(platform.master_port, listen=False, public=True)
            )
            attempts.open_next(launch, launch, Begin(time.time()))
            attempt.write(
                "node-0",
                Arrival(
                    processes.host(),
                    os.getpid(),
                    rendezvous.own_addresses(request.site),
                    port.getsockname()[1],
                ),
            )
        _await(lambda: job.id in records.names_in(job.path.parent), _PATIENCE)
        first = _await(lambda: attempt.arrivals().get(0), _PATIENCE)
        address = (
            rendezvous.LOOPBACK
            if platform.n_nodes == 1
            else rendezvous.choose_address(first.addresses)
        )
        if platform.n_nodes > 1:
            rendezvous.help_gloo(address)
        environment = _variables(job, attempt, rank_variables.Master(address, first.port), step)

        def record(end: End) -> None:
            """Mark this rank as done, and end the job if the rank did not complete or is the last.

            This runs before the process group is left, so that the first failure is recorded ahead
            of those that it causes in other ranks.
            """
            attempt.write(f"done-{rank}", Done(processes.host()))
            if (
                end.reason != "completed"
                or len(numbered(attempt.names(), "done", ".json")) == step.tasks
            ):
                launch.conclude(attempt.conclude(end))

        if spec.function is None:
            record(_run_command(spec, job, attempt, rank, environment))
            cause = None
        else:
            cause = in_process.run_rank(spec, launch, attempt, environment, record)
        return job, _await(launch.end), cause


def _variables(
    job: JobFolder, attempt: Attempt, master: rank_variables.Master, step: slurm_job.Step
) -> dict[str, str]:
    platform, local, node = job.platform, step.local_task, str(step.node)
    ours = rank_variables.for_rank(job, attempt, master, step.task) | step.place_variables()
    ours |= {"LOCAL_RANK": str(local), "GROUP_RANK": node, "NODE_RANK": node}
    ours["LOCAL_WORLD_SIZE"] = str(step.local_tasks)
    if ours["DDPW_ACCELERATOR"] == "cuda":  # With --gpus-per-task, a task sees only its own.
        ours["DDPW_DEVICE"] = (
            f"cuda:{local % len(os.environ.get('CUDA_VISIBLE_DEVICES', '').split(','))}"
        )
    return platform.env | secrets.resolve(platform.secrets, job.manifest.cwd) | ours


def _run_command(
    spec: JobSpec, job: JobFolder, attempt: Attempt, rank: int, environment: dict[str, str]
) -> End:
    python = {"script": [sys.executable, "-u"], "module": [sys.executable, "-u", "-m"]}.get(
        spec.kind, []
    )
    log = Log(log_paths(job, attempt, rank), [environment[name] for name in job.platform.secrets])
    try:
        process = subprocess.Popen(
            [*python, *spec.command],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            close_fds=False,  # srun gives MPI its world through a descriptor.
        )
    except OSError as error:
        return End("failed", failures.from_exception(error, rank))
    while process.stdout and (data := os.read(process.stdout.fileno(), 1 << 16)):
        log.write(data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    log.close()
    code = process.wait()
    return (
        End("failed", failures.from_exit(code, rank, "", log.tail())) if code else End("completed")
    )
