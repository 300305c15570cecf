"""The target that runs jobs on this machine."""

from __future__ import annotations

import atexit
import dataclasses
import os
import platform as system
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..machine import gpus, processes
from ..machine.signals import NUDGE
from ..node.common import steps
from ..node.supervision import supervisor
from ..spec.environment import without_outer_job
from ..spec.errors import UnschedulableError
from ..spec.messages import plural, warn
from ..spec.platform import Platform, device_type
from ..spec.site import LOCAL
from ..spec.states import State
from ..spec.units import GIB, show_bytes
from ..store import records
from ..store.folder import Launch
from ..store.growth import Addition
from ..store.outages import patiently
from ..store.schema import Handle, Process
from . import scripts
from .protocol import DirectTarget, Report, never_arrived, state_by_folder, workers_needed

if TYPE_CHECKING:
    from .probe import Probe

_DEFAULT_PARALLELISM = 4
# A minute each for a cache and for the clocks' difference, and time for the ranks to stop.
_WINDING_UP_ELSEWHERE = 135.0
_children: list[subprocess.Popen[bytes]] = []
"""The supervisors that this process started and has yet to reap."""


def _reap() -> None:
    _children[:] = [child for child in _children if child.poll() is None]


@atexit.register
def _disown() -> None:
    for child in _children:
        child.returncode = 0  # This stops Popen warning of a child that is meant to outlive us.


def _refusal(platform: Platform) -> str | None:
    kind, wanted = device_type(platform), platform.n_nodes * platform.n_gpus_per_node
    if kind == "mps" and (sys.platform, system.machine()) != ("darwin", "arm64"):
        return "device='mps' needs a Mac with Apple silicon. Use device='cpu'."
    if kind == "cuda" and (found := len(gpus.visible())) < wanted:
        fewer = f"Ask for at most {found} in all, or use" if found else "Use"
        return (
            f"{plural(wanted, 'GPU')} asked for (n_gpus_per_node={platform.n_gpus_per_node}, "
            f"n_nodes={platform.n_nodes}), and this machine has {found}{gpus.describe_mask()}. "
            f"{fewer} device='cpu' to rehearse on CPUs, or target='slurm'."
        )
    python = platform.interpreter and os.path.expandvars(os.path.expanduser(platform.interpreter))
    if python and not platform.setup and not shutil.which(python, path=platform.env.get("PATH")):
        return f"interpreter={platform.interpreter!r} is not a program on this machine."
    return None


def _hardware() -> dict[str, Any]:
    from ..machine import device_locks

    (locked, cores), cpus = device_locks.taken(promised=True), processes.cpu_count()
    return {
        "cpus": cpus,
        "free_cpus": max(cpus - cores, 0),
        "memory_gb": _memory() / GIB,
        "gpus": [
            dataclasses.replace(gpu, busy=gpu.busy or gpu.entry in locked) for gpu in gpus.devices()
        ],
    }


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Local(DirectTarget):
    """The target for this machine, where a supervisor process runs each launch."""

    probed_as = LOCAL
    """The kind that this target's probes report."""

    def probe(self, platform: Platform, *, software: bool) -> Probe:
        from .software import completed_probe

        return completed_probe(self.probed_as, platform, _hardware, software=software)

    def check(self, platform: Platform) -> None:
        if reason := _refusal(platform):
            raise UnschedulableError({LOCAL: reason})
        cpus, has = platform.n_nodes * (platform.n_cpus_per_node or 0), processes.cpu_count()
        if cpus > has:
            warn(f"{cpus} CPUs were asked for, and this machine has {has}. Running all the same.")
        memory = platform.n_nodes * (platform.mem_per_node or 0) * GIB
        if memory > (has := _memory()):
            warn(
                f"{show_bytes(memory)} of memory was asked for, and this machine has "
                f"{show_bytes(has)}. Running all the same."
            )

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        cpus = platform.n_nodes * (platform.n_cpus_per_node or platform.n_procs_per_node)
        if device_type(platform) != "cuda":
            return wanted or max(1, min(_DEFAULT_PARALLELISM, processes.cpu_count() // cpus))
        fitting = len(gpus.visible()) // (platform.n_nodes * platform.n_gpus_per_node)
        return max(1, min(wanted or _DEFAULT_PARALLELISM, fitting))

    def write_script(self, launch: Launch) -> None:
        """Write the script that starts the agents, if the job sets `setup` or `interpreter`."""
        if launch.job.platform.setup or launch.job.platform.interpreter:
            scripts.save(launch, scripts.render(launch, "local", "agent"))

    def environment(self) -> dict[str, str]:
        return without_outer_job(os.environ)

    def start(self, launch: Launch) -> None:
        if launch.job.manifest.sweep:
            launch.set_size(workers_needed(launch))
        self.write_script(launch)
        launch.adopt(Handle(process=self.spawn(launch, steps.command(launch, "supervise"))))

    def reinforce(self, launch: Launch, addition: Addition) -> None:
        """Wake the supervisor, which would otherwise find the new workers at its next look."""
        if (process := _supervisor(launch)) and _is_running_here(process) and launch.workers():
            processes.send(process.pid, NUDGE)

    def spawn(self, launch: Launch, command: list[str], pass_fds: Sequence[int] = ()) -> Process:
        """Start a process in its own session, with its output going to the launch's log."""
        opening = partial(open, launch.log, "ab")
        with records.writing(launch.log), patiently(opening, launch.log) as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=launch.job.manifest.cwd,
                env=self.environment(),
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C and a closed terminal are for the caller.
            )
        _children.append(process)
        return processes.identify(process.pid)

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        _reap()
        listed = launch.listed()
        process = _supervisor(listed)
        if process and process.host != processes.host():
            return Report(
                State.UNKNOWN, f"It was started on {process.host}, and this is {processes.host()}."
            )
        if process and processes.is_alive(process):
            return Report(state_by_folder(listed))
        end = supervisor.vanished(launch) if process else never_arrived(launch)
        return Report.of(end) if end else Report(state_by_folder(launch))

    def stop(self, launch: Launch) -> None:
        process = _supervisor(launch)
        if launch.job.manifest.in_process:  # It has no supervisor: the process is its caller.
            if process and _is_running_here(process):
                processes.send(process.pid, signal.SIGINT)
        elif process and _is_running_here(process):
            processes.send(process.pid, NUDGE if launch.end() else signal.SIGTERM)
        deadline = time.monotonic() + 15
        while self.holds(launch) and time.monotonic() < deadline:
            time.sleep(0.02)

    def holds(self, launch: Launch) -> bool:
        _reap()
        process = _supervisor(launch)
        if not process or launch.job.manifest.in_process:
            return False
        if process.host == processes.host():
            return processes.is_alive(process)
        # Another host's processes cannot be seen. They end their attempts on seeing the job's end.
        if (end := launch.end()) and time.time() - end.time > _WINDING_UP_ELSEWHERE:
            return False
        for attempt in launch.latest_attempts():
            records.refresh(attempt.path)
        return state_by_folder(launch) is State.RUNNING


def _is_running_here(process: Process) -> bool:
    return process.host == processes.host() and processes.is_alive(process)


def _supervisor(launch: Launch) -> Process | None:
    handle = launch.handle()
    return handle.process if handle else None
