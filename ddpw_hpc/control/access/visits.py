"""Opening a conversation with a running job's agent: directly, through srun, or over SSH."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from ...machine import own_sockets, processes, slurm_job
from ...node.common import steps
from ...node.common.frames import CHUNK, Frames, write_all
from ...spec.errors import DdpwError
from ...spec.states import State
from ...store.folder import Attempt, JobFolder
from ...store.schema import Arrival
from ...store.trials import Trials
from ..monitor.status import status


def attempt_of(job: JobFolder, trial: int | None) -> Attempt:
    """Return the running attempt of a job, or that of the worker which has the trial."""
    state, launch = status(job).state, job.current()
    run: Any = launch
    if job.manifest.sweep:
        if trial is None:
            raise DdpwError(f"{job.id} is a sweep. Say which of its trials, with --trial.")
        claim = Trials(job, launch.number).latest(trial)
        if not state.is_final and (not claim or claim.end):
            raise DdpwError(f"Trial {trial} of sweep {job.id} is not running.")
        run = launch.worker(claim.worker.removeprefix("worker-")) if claim else launch
    attempt: Attempt | None = run.last_attempt()
    if state.is_final or state is State.PENDING or not attempt:
        raise DdpwError(f"Job {job.id} is {state}. `ddpw status {job.id}` says more.")
    return attempt


@contextmanager
def visit(job: JobFolder, trial: int | None, node: int, wish: dict[str, Any]) -> Iterator[Frames]:
    """Yield a conversation with one node, once that has agreed to the wish."""
    if not 0 <= node < job.platform.n_nodes:
        raise DdpwError(f"Job {job.id} has the nodes 0 to {job.platform.n_nodes - 1}, not {node}.")
    with reach(job, trial, node) as frames:
        frames.send("ask", 0, json.dumps(wish).encode())
        answer = next(iter(frames), None)
        if not answer or answer.kind != "ready":
            why = answer.data.decode(errors="replace") if answer else "it hung up"
            raise DdpwError(f"Node {node} of job {job.id} cannot be reached: {why}")
        yield frames


def reach(job: JobFolder, trial: int | None, node: int) -> AbstractContextManager[Frames]:
    """Return a stream to the door of one of a job's nodes."""
    attempt = attempt_of(job, trial)
    if job.manifest.away:
        return _over_ssh(job, trial, node)
    if job.manifest.in_process:
        raise DdpwError(f"Job {job.id} runs inside its caller. Use run() or submit().")
    arrival = attempt.listed(fresh=True).arrivals().get(node)
    if not arrival:
        raise DdpwError(f"Node {node} of job {job.id} is still starting. Try again in a moment.")
    if not arrival.door:
        raise DdpwError(f"Job {job.id} lets nobody in. That needs Linux, and a newer ddpw in it.")
    if arrival.host == processes.host():
        return _directly(job, arrival)
    if not arrival.slurm_job:
        raise DdpwError(f"Job {job.id} runs on {arrival.host}. Give the command there.")
    return _through_srun(job, arrival)


@contextmanager
def _directly(job: JobFolder, arrival: Arrival) -> Iterator[Frames]:
    try:
        connection = own_sockets.connect(arrival.door)
    except OSError as error:
        raise DdpwError(f"The agent of job {job.id} does not answer: {error.strerror}.") from None
    with connection:
        try:
            yield Frames.over(connection)
        finally:
            with suppress(OSError):
                connection.shutdown(2)  # This also wakes a thread that reads from it.


@contextmanager
def _through_srun(job: JobFolder, arrival: Arrival) -> Iterator[Frames]:
    """Reach the door through a small job step, which Slurm lets only the job's owner start."""
    launch, handle = job.current(), job.current().handle()
    options = ["--overlap", "--nodes=1", "--ntasks=1", "--cpus-per-task=1", "--mem=0", "--quiet"]
    options += ["--gres=none", "--export=ALL", "--job-name=ddpw-visit", "--chdir=/"]
    line = ["srun", *options, f"--nodelist={arrival.slurm_node}", *steps.command(launch, "visit")]
    environment = slurm_job.as_if_in(
        os.environ, str(arrival.slurm_job), handle.cluster if handle else None
    )
    with tempfile.TemporaryFile() as errors:
        try:
            srun = subprocess.Popen(
                [*line, arrival.door],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise DdpwError(f"srun cannot be run: {error.strerror}.") from None
        assert srun.stdin and srun.stdout
        inward, outward = srun.stdout.fileno(), srun.stdin.fileno()
        heard = False

        def read() -> bytes:
            nonlocal heard
            if data := os.read(inward, CHUNK):
                heard = True
                return data
            if not heard and srun.wait() > 0 and not errors.closed and errors.seek(0) == 0:
                raise DdpwError(f"srun has failed: {errors.read().decode(errors='replace')}")
            return b""

        try:
            yield Frames(read, partial(write_all, outward))
        finally:
            srun.stdin.close()
            try:
                srun.wait(3)
            except subprocess.TimeoutExpired:
                srun.terminate()


@contextmanager
def _over_ssh(job: JobFolder, trial: int | None, node: int) -> Iterator[Frames]:
    from ...targets.remote.places import reference
    from ...transport.session import Session

    places = job.places()
    if job.manifest.sweep:
        place = next(p for p in places if not p.part or (trial or 0) < p.part.stop)
    else:
        place = places[node if len(places) > 1 else 0]
    session = Session(place.address, place.python)  # The shared one has to stay free for others.
    try:
        yield Frames(*session.converse("visit", job=reference(job, place), trial=trial, node=node))
    finally:
        session.close()
