"""Handing a run in a held allocation over to a warm agent, which has its libraries loaded.

The process that would have become the agent stays as its stand-in. It passes nudges on, and ends
as the agent ends, so that the guard above it sees no difference. Whenever no warm agent can be had,
it becomes the agent after all.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from ...machine import own_sockets, processes, slurm_job
from ...machine.gpu_masks import gpu_mask
from ...machine.signals import NUDGE, Events
from ...spec.packing import lanes
from ...store.allocations import Seat
from ...store.folder import Attempt, Launch
from . import forking, project_imports, steps

OF_THE_RUN = re.compile(
    r"(SLURMD?|SRUN|PMIX?|DDPW|SSH|XDG_SESSION)_.*|(OLD)?PWD|SHLVL|_"
    r"|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
"""The variables in which runs may differ and still share a warm agent."""
LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_TRIES = 3


def mounts_identity() -> str:
    """Return what tells this process's view of the files from that of a container beside it."""
    return os.readlink("/proc/self/ns/mnt")


def take_seat(launch: Launch, index: int) -> Seat:
    """Narrow this process to the GPUs and CPUs that its run has on node `index`."""
    seat = Seat(**json.loads(os.environ["DDPW_SEATS"])[index])
    if seat.has_gpus:
        os.environ.update(gpu_mask(seat.gpus))
    if seat.gpu_order:
        os.environ["CUDA_DEVICE_ORDER"] = seat.gpu_order
    if slurm_job.in_step():
        os.environ["SLURM_CPUS_ON_NODE"] = str(seat.cpus)
    if "OMP_NUM_THREADS" not in os.environ:  # Libraries read it as they load.
        cpus, platform = min(seat.cpus, processes.cpu_count()), launch.job.platform
        threads = str(max(1, cpus // (platform.n_procs_per_node * lanes(platform))))
        os.environ.update(OMP_NUM_THREADS=threads, DDPW_THREADS=threads)
    return seat


def _key(launch: Launch, seat: Seat) -> str | None:
    """Return a digest of all that decides what a warm agent holds, or None if none would help."""
    job = launch.job
    code, platform = job.manifest.code, job.platform
    libraries = [*code.preload, *platform.preload, *forking.warm_up(platform, code)]
    if job.manifest.kind == "command" or not libraries or forking.against_forking(platform, code):
        return None
    facts = [
        *(seat.address, _interpreter(), job.manifest.runtime, bool(seat.gpus), sys.path),
        *(libraries, project_imports.outside_paths(job), sorted(platform.secrets)),
        sorted(pair for pair in os.environ.items() if not OF_THE_RUN.fullmatch(pair[0])),
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _interpreter() -> list[str]:
    """Return this Python with its options, which a wrapper may have added to."""
    return [sys.executable, *sys.orig_argv[1 : -len(sys.argv)]]


def to_warm_agent(
    launch: Launch, attempt: Attempt, index: int, events: Events, relay: int | None
) -> int | None:
    """Have a warm agent serve as node `index`, and return its exit status, or None if none does."""
    seat = take_seat(launch, index)
    if not own_sockets.EXIST:
        return None
    place = {"environment": dict(os.environ), "cwd": os.getcwd()}
    command = [*_interpreter(), *steps.command(launch, "warm")[2:]]
    wish = {"key": _key(launch, seat), "command": command, "mounts": mounts_identity(), **place}
    os.umask(mask := os.umask(0))
    request = {
        "launch": str(launch.path),
        "attempt": str(attempt.path),
        "index": index,
        **place,
        "umask": mask,
        "limits": [*map(resource.getrlimit, LIMITS)],
    }
    for _ in range(_TRIES):
        connection = None
        try:
            with own_sockets.connect(seat.address) as holder:
                own_sockets.send(holder, wish)
                if not (address := own_sockets.receive(holder)[0]):
                    return None
            connection = own_sockets.connect(address)
            own_sockets.send(connection, request, [1, 2, *([] if relay is None else [relay])])
            answer: Any = own_sockets.receive(connection)[0]
        except OSError:  # The warm agent has died, or has ended because it was out of date.
            if connection:
                connection.close()
            continue
        return _stand_in(connection, answer, events, relay is None) if answer else None
    return None


def _stand_in(connection: socket.socket, agent: int, events: Events, passes_signals: bool) -> int:
    """Wait for the agent, and end as it ends. Under Slurm, the guard relays signals by itself."""
    processes.die_with_parent()
    codes = []

    def note_end() -> None:
        codes.append(-signal.SIGKILL.value)
        with suppress(OSError):
            codes[0] = own_sockets.receive(connection)[0]

    events.when_readable(connection.fileno(), note_end)
    while not codes:
        if events.nudged:
            events.nudged = False
            is_told = passes_signals and events.terminations
            processes.send(agent, signal.SIGTERM if is_told else NUDGE)
        events.wait(60)
    if codes[0] < 0:
        with suppress(OSError):
            signal.signal(-codes[0], signal.SIG_DFL)
        os.kill(os.getpid(), -codes[0])
    return int(codes[0])
