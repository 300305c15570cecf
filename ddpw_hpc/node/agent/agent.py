"""The agent: one process on each node that imports once, then forks and watches the ranks."""

from __future__ import annotations

import dataclasses
import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...lifecycle.markers import is_called_off
from ...machine import gpus, own_sockets, processes, secrets, slurm_job
from ...machine.exits import EXIT_DISK_FULL, EXIT_OUTAGE, status_for
from ...spec.errors import DdpwError, StoreError
from ...spec.messages import plural, say
from ...spec.packing import lanes
from ...spec.platform import device_type
from ...spec.units import show_seconds
from ...store import records, snapshots
from ...store.folder import Attempt, Run, numbered
from ...store.schema import Arrival, Done, Failure
from ...view import building
from ..common import libraries, mpi_programs, project_imports, rendezvous
from ..common.lookout import Lookout
from ..common.stacks import STACK_SIGNAL
from ..rank.rank_variables import Master
from . import cpu_binding, preload, restart, stray_watch
from .door import Door
from .gang import Gang
from .node_state import Node

_ARRIVAL_TIMEOUT = 600.0


class CalledOff(Exception):
    """The attempt was ended before this node's ranks began."""


class Agent:
    """The agent of one node for one attempt."""

    def __init__(self, run: Run, node: Node) -> None:
        self.node, self.job, self.run, self.attempt = node, node.launch.job, run, node.attempt
        self.platform, self.code = self.job.platform, self.job.manifest.code

    def serve(self) -> int:
        """Prepare this node, run its ranks, and record how they ended."""
        processes.adopt_orphans()
        signal.signal(STACK_SIGNAL, signal.SIG_IGN)  # Until a rank has its own handler.
        prepare = self._prepare
        while following := restart.record_end(self.node, self._run_attempt(prepare)):
            self.node.go_on_to(following)
            self.attempt, prepare = following, self._prepare_again
        return 0

    def _run_attempt(self, prepare: Callable[[], None]) -> Done:
        host = processes.host()
        try:
            prepare()
            self.node.has_ranks = True
            done = self.work()
            self.keep_created_files()
        except CalledOff:
            done = self.node.done(failures=[*filter(None, [self.node.abandoned()])], stopped=True)
        except DdpwError as error:
            kind = {EXIT_DISK_FULL: "disk", EXIT_OUTAGE: "lost"}.get(status_for(error), "start")
            done = Done(host, [Failure(kind, str(error), host=host)])
        self.node.meter.write()
        return done

    def work(self) -> Done:
        return self.run_gang(self.attempt)

    def run_gang(self, stage: Attempt, trial: int | None = None) -> Done:
        if self.platform.engine == "ray":
            from .ray_gang import RayGang

            return RayGang(self.node, stage, trial).run()
        return Gang(self.node, stage, trial).run()

    def outputs(self) -> Path:
        """Return the folder that keeps the files that the job created."""
        return self.attempt.output

    def _prepare(self) -> None:
        node, platform = self.node, self.platform
        folder = self.job.work / self.code.start_in if self.code.own_copy else self.job.manifest.cwd
        try:
            os.chdir(folder)
        except OSError as error:
            raise DdpwError(
                f"The job's working directory {folder} cannot be entered on {processes.host()}: "
                f"{error.strerror}. Submit from a folder that the nodes share."
            ) from None
        os.environ["PWD"] = str(folder)
        if platform.console_logs:
            logs = self.job.path / self.job.manifest.cwd / os.path.expanduser(platform.console_logs)
            with records.writing(logs):
                logs.mkdir(parents=True, exist_ok=True)
        self._check_gpus()
        if building.has_view(self.job) and node.index == 0:
            building.build(self.job, self.attempt)
        self._divide_cpus()
        node.secrets = secrets.resolve(platform.secrets, self.job.manifest.cwd)
        if platform.engine == "ray":
            from . import ray_process

            ray_process.prepare(node)
        node.door = Door(node.launch, node.events, node.secrets) if own_sockets.EXIST else None
        self._meet()
        if node.index and building.has_view(self.job):
            for folder in (self.job.path, building.base_of(self.job).parent):
                records.refresh(folder)  # The first node has built the view by now.
        if view := project_imports.view_of(self.job):
            stray_watch.watch(view, node.events)
        if self.job.manifest.terms:  # A held allocation has no task.
            return
        mpi_programs.watch(node.launch)
        if self.job.manifest.kind != "command":
            project_imports.add_outside_paths(self.job)
            why_fresh = preload.preload(platform, self.code)
            node.events.claim_signals()
            node.fresh = why_fresh is not None
            if why_fresh and node.index == 0:
                say(f"ranks start in fresh interpreters: {why_fresh}.")
        if node.index == 0:
            libraries.record(node.launch)
        self._check_torch_build()
        project_imports.work_ahead(self.job)
        gc.freeze()  # A rank that looked through our objects would copy their pages of memory.
        self.check_in()

    def _prepare_again(self) -> None:
        if building.has_view(self.job) and self.node.index == 0:
            building.build(self.job, self.attempt)
        self._meet()

    def _check_gpus(self) -> None:
        wanted = self.platform.n_gpus_per_node
        if device_type(self.platform) == "cuda" and (found := len(gpus.visible())) < wanted:
            has = f"only {found} usable" if found else "no usable GPU"
            raise DdpwError(
                f"This job needs {plural(wanted, 'GPU')} on each node, and {processes.host()} has "
                f"{has}{gpus.describe_mask()}. Check the driver there with nvidia-smi, or use "
                "device='cpu' to rehearse on CPUs."
            )

    def _check_torch_build(self) -> None:
        torch = sys.modules.get("torch")
        if torch and device_type(self.platform) == "cuda" and not torch.backends.cuda.is_built():
            raise DdpwError(
                f"This job needs GPUs, but torch {torch.__version__} in {sys.prefix} was built "
                "without CUDA or ROCm. Install a build that has one, or use device='cpu'."
            )

    def _divide_cpus(self) -> None:
        """Divide this node's CPUs among its ranks with OMP_NUM_THREADS, unless that is set.

        This must run before any library loads, because each reads its thread count only once.
        """
        if self.platform.bind_cpus:
            self.node.bindings = cpu_binding.plan(self.node, self.run)
        if "OMP_NUM_THREADS" in os.environ:
            return
        share = max(1, self.node.cpus() // (self.platform.n_procs_per_node * lanes(self.platform)))
        threads = str(min([share, *map(len, self.node.bindings)]))
        os.environ.update(OMP_NUM_THREADS=threads, DDPW_THREADS=threads)

    def check_in(self, names: list[str] | None = None) -> list[str]:
        """Return the names in the attempt's folder, or raise CalledOff if the attempt is over."""
        self.node.events.wait(0)
        names = self.attempt.names() if names is None else names
        if self.node.abandoned() or is_called_off(names):
            raise CalledOff
        return names

    def wait_until(
        self,
        condition: Callable[[list[str]], object],
        timeout: float = math.inf,
        stage: Attempt | None = None,
    ) -> bool:
        """Wait until the names in a folder meet `condition`. Return False after `timeout`.

        The folder is the attempt's, or else `stage`. Raise CalledOff if the attempt is ended first.
        """
        events, give_up = self.node.events, time.monotonic() + timeout
        outer = Lookout(self.attempt, is_quiet=bool(stage), nodes=self.platform.n_nodes)
        awaited = Lookout(stage) if stage else outer
        while True:
            nudged, events.nudged = events.nudged, False
            self.check_in(outer.names(at_once=nudged, waiting=not stage))
            if condition(awaited.names(waiting=True)):
                return True
            if time.monotonic() > give_up:
                return False
            events.wait(awaited.pause())

    def _meet(self) -> None:
        """Record this node's arrival, wait for all other nodes, and choose the master's address."""
        node, platform = self.node, self.platform
        spread = node.alone and platform.n_nodes > 1
        arrival = self._host(spread) if node.index == 0 else Arrival(processes.host(), os.getpid())
        on_slurm = (slurm_job.job_id(), slurm_job.node_name()) if node.on_slurm else (None, None)
        door = node.door.name if node.door else ""
        arrival = dataclasses.replace(
            arrival, door=door, slurm_job=on_slurm[0], slurm_node=on_slurm[1]
        )
        self.attempt.write(f"node-{node.index}", arrival)
        timeout = platform.hang_timeout or _ARRIVAL_TIMEOUT
        if not self.wait_until(lambda names: not self._absent(names), timeout):
            hosts = dict(enumerate(node.begin.hosts if node.begin else []))
            late = self._absent(self.attempt.names())
            absent = ", ".join(hosts.get(index, f"node {index}") for index in late)
            raise DdpwError(
                f"The rendezvous did not complete: after {show_seconds(timeout)}, {absent} had "
                "not arrived. That node may be stuck, or may not see the job folder."
            )
        first = self.attempt.read("node-0.json", Arrival) if node.index else arrival
        assert first
        if spread and node.index > 0:
            address = rendezvous.choose_address(first.addresses, first.port * first.store)
        else:
            address = rendezvous.own_choice(first.addresses)
        if spread:
            rendezvous.help_gloo(address)
        node.master = Master(address, first.port, first.store)

    def _absent(self, names: list[str]) -> list[int]:
        present = numbered(names, "node", ".json")
        return sorted(set(range(self.platform.n_nodes)) - set(present))

    def _host(self, spread: bool) -> Arrival:
        """Reserve the master's port on the first node, and return the arrival that announces it."""
        platform = self.platform
        by_file = platform.ipc_protocol == "file" and self.job.manifest.kind == "wrapper"
        uses_torch = "torch" in self.code.preload and not self.code.own_rendezvous
        store = platform.world_size > 1 and uses_torch and not by_file
        given = platform.master_addr
        # DDPW's programs pass "localhost" even on Slurm, and a path with ipc_protocol="file".
        if given and ("/" in given or (spread and rendezvous.is_loopback(given))):
            given = None
        public = spread or bool(given and not rendezvous.is_loopback(given))
        self.node.port = rendezvous.reserve_port(platform.master_port, listen=store, public=public)
        own = rendezvous.own_addresses(self.job.manifest.site) if spread else [rendezvous.LOOPBACK]
        port = self.node.port.getsockname()[1]
        return Arrival(processes.host(), os.getpid(), [given] if given else own, port, store)

    def keep_created_files(self) -> None:
        """Add the files that the job created in its own copy of the project to its output."""
        for path in snapshots.additions(self.job.work) if self.code.own_copy else ():
            kept = self.outputs() / path.relative_to(self.job.work)
            draft = records.temporary_name(kept)
            with suppress(StoreError), records.writing(kept):  # It stays in the copy either way.
                kept.parent.mkdir(parents=True, exist_ok=True)
                snapshots.link_or_copy(path, draft)
                os.replace(draft, kept)
                draft.unlink(missing_ok=True)  # A rename onto the same file does nothing.
