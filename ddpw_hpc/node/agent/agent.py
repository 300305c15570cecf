"""The agent: one process on each node that imports once, then forks and watches the ranks."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...lifecycle.markers import ABORT
from ...machine import gpus, processes, secrets
from ...machine.signals import Events, pause_after
from ...spec.errors import DdpwError, StoreError
from ...spec.messages import plural, say
from ...spec.platform import device_type
from ...spec.units import show_seconds
from ...store import records, snapshots
from ...store.folder import Attempt, Launch, Run, numbered
from ...store.schema import Arrival, Done, Failure
from ..common import project_imports, rendezvous
from ..common.stacks import STACK_SIGNAL
from ..rank.rank_variables import Master
from . import preload
from .gang import Gang
from .node_state import Node
from .usage import Meter

_ARRIVAL_TIMEOUT = 600.0


class CalledOff(Exception):
    """The attempt was ended before this node's ranks began."""


class Agent:
    """The agent of one node for one attempt."""

    def __init__(self, launch: Launch, run: Run, attempt: Attempt, index: int) -> None:
        self.job, self.run, self.attempt = launch.job, run, attempt
        self.platform, self.code = launch.job.platform, launch.job.manifest.code
        meter = Meter(attempt, index, on_gpus=device_type(self.platform) == "cuda")
        self.node = Node(launch, attempt, index, Events(), meter, guard=os.getppid())

    def serve(self) -> int:
        """Prepare this node, run its ranks, and record how they ended."""
        processes.adopt_orphans()
        signal.signal(STACK_SIGNAL, signal.SIG_IGN)  # Until a rank has its own handler.
        host = processes.host()
        try:
            self._prepare()
            done = self.work()
            self.keep_created_files()
        except CalledOff:
            lost, signalled = self.node.abandoned(), bool(self.node.events.terminations)
            done = Done(host, [lost] if lost else [], stopped=True, signalled=signalled)
        except DdpwError as error:
            kind = "disk" if isinstance(error, records.DiskFullError) else "start"
            done = Done(host, [Failure(kind, str(error), host=host)])
        self.node.meter.write()
        self.attempt.write(f"done-{self.node.index}", done)
        if done.failures:
            self.attempt.mark(ABORT)
        return 0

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
        self._divide_cpus()
        node.secrets = secrets.resolve(platform.secrets, self.job.manifest.cwd)
        if platform.engine == "ray":
            from . import ray_process

            ray_process.prepare(node)
        self._meet()
        if self.job.manifest.kind != "command":
            project_imports.add_outside_paths(self.job)
            why_fresh = preload.preload(platform, self.code)
            node.events.claim_signals()
            node.fresh = why_fresh is not None
            if why_fresh and node.index == 0:
                say(f"ranks start in fresh interpreters: {why_fresh}.")
        self._check_torch_build()
        project_imports.work_ahead(self.job)
        self.wait_until(lambda: True)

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
        if "OMP_NUM_THREADS" in os.environ:
            return
        threads = str(max(1, self.node.cpus() // self.platform.n_procs_per_node))
        os.environ.update(OMP_NUM_THREADS=threads, DDPW_THREADS=threads)

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for `condition`, and return whether it came true within `timeout`.

        Raise CalledOff if the attempt is ended first.
        """
        start = time.monotonic()
        while True:
            if self.node.abandoned() or self.node.called_off(self.attempt.names()):
                raise CalledOff
            waited = time.monotonic() - start
            if condition():
                return True
            if timeout is not None and waited > timeout:
                return False
            self.node.events.wait(pause_after(waited))

    def _meet(self) -> None:
        """Record this node's arrival, wait for all other nodes, and choose the master's address."""
        node, platform = self.node, self.platform
        spread = node.alone and platform.n_nodes > 1
        arrival = self._host(spread) if node.index == 0 else Arrival(processes.host(), os.getpid())
        self.attempt.write(f"node-{node.index}", arrival)
        timeout = platform.hang_timeout or _ARRIVAL_TIMEOUT
        if not self.wait_until(lambda: not self._absent(), timeout):
            begin = self.attempt.begin()
            hosts = dict(enumerate(begin.hosts if begin else []))
            absent = ", ".join(hosts.get(index, f"node {index}") for index in self._absent())
            raise DdpwError(
                f"The rendezvous did not complete: after {show_seconds(timeout)}, {absent} had "
                "not arrived. That node may be stuck, or may not see the job folder."
            )
        first = self.attempt.arrivals()[0]
        if spread and node.index > 0:
            address = rendezvous.choose_address(first.addresses, first.port * first.store)
        else:
            address = rendezvous.own_choice(first.addresses)
        if spread:
            rendezvous.help_gloo(address)
        node.master = Master(address, first.port, first.store)

    def _absent(self) -> list[int]:
        present = numbered(self.attempt.names(), "node", ".json")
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
