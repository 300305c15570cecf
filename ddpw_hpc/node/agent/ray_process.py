"""One node's `ray start --block`: its options, its environment and its health."""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from ...machine import processes, slurm_job
from ...machine.secrets import Mask
from ...machine.signals import WARNINGS
from ...spec import tracking
from ...spec.environment import RAY_TOKEN, without_outer_job
from ...spec.errors import DdpwError
from ...spec.units import GIB
from ...store.folder import Attempt
from ...store.schema import Failure, Process
from ..common import project_imports, ray_setup, steps
from ..common.ray_setup import missing
from ..rank import rank_variables
from ..rank.log_writer import Log
from .node_state import Node

_SERVERS = ("gcs_server", "raylet")
_STORE_SHARE, _SMALLEST_STORE = 0.3, 80 << 20  # Ray's own default, and its minimum.
_FOR_WORKERS = (
    "DDPW_JOB_DIR",
    "DDPW_ATTEMPT",
    "DDPW_OUTPUT_DIR",
    "DDPW_CHECKPOINT_DIR",
    "DDPW_TRIAL",
)


def prepare(node: Node) -> None:
    """Check that Ray is installed, and add its token to the job's secrets.

    As a secret, the token reaches the task and is masked in what is stored.
    """
    if problem := missing(processes.host()):
        raise DdpwError(problem)
    if not (token := os.environ.pop(RAY_TOKEN, None)):
        raise DdpwError(
            f"Ray's token did not reach {processes.host()}. The job's template must extend the "
            f"default one, and srun and any container must pass {RAY_TOKEN} on."
        )
    node.secrets["RAY_AUTH_TOKEN"] = token


def settings(address: str) -> dict[str, str]:
    """Return the variables that Ray's own processes and the task have in common."""
    ours = {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token"}
    defaults = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray from asking for the route to 8.8.8.8 on any system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Under `uv run`, Ray would send its workers the working directory, not the snapshot.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    return {name: value for name, value in defaults.items() if name not in os.environ} | ours


def _memory_flags(gib: float | None) -> list[str]:
    """Return the flags that keep Ray within `gib` of memory, if there is such a limit.

    Without cgroups, Ray would size itself by the memory of the whole machine.
    """
    if not gib:
        return []
    room = shutil.disk_usage("/dev/shm").free * 0.9 if os.path.isdir("/dev/shm") else 2 * GIB
    store = int(max(min(gib * GIB * _STORE_SHARE, room), _SMALLEST_STORE))
    return [f"--object-store-memory={store}", f"--memory={max(int(gib * GIB) - store, 1)}"]


def _flags(node: Node, own: str, head: str, folder: Path) -> list[str]:
    platform = node.launch.job.platform
    role = ["--head", f"--port={node.master.port}", "--include-dashboard=false"]
    any_port = ["min-worker", "max-worker", "dashboard-agent-listen"]
    if importlib.util.find_spec("grpc"):  # Ray would serve clients on port 10001. 0 is "off" here.
        role.append("--ray-client-server-port=0")
    return [
        "--block",
        *(role if node.index == 0 else [f"--address={head}"]),
        f"--node-ip-address={own}",
        f"--temp-dir={folder}",
        f"--num-cpus={node.cpus()}",
        f"--num-gpus={platform.n_gpus_per_node}",
        '--resources={"TPU": 0}',  # Ray's search for TPUs may ask a cloud's metadata server.
        *_memory_flags(platform.mem_per_node),
        *(f"--{name}-port=0" for name in any_port),
    ]


class RayNode:
    """The `ray start` process of this node, and the servers below it."""

    def __init__(self, node: Node, stage: Attempt, trial: int | None, own: str, head: str) -> None:
        """Start Ray at the address `own`. `head` is the first node's address and port."""
        self._node, self._folder = node, ray_setup.create(node.attempt, node.index)
        self._log = Log([], node.secrets.values())
        self._servers: dict[str, Process] = {}
        self._seen_well = time.time()
        self.is_up = False
        line = steps.command(node.launch, "ray", sys.executable)
        line += _flags(node, own, head, self._folder)
        output = os.pipe()
        node.events.watch(output[0], self._log.write)
        self.pid = node.events.fork()
        if self.pid == 0:
            try:
                os.setpgid(0, 0)
                processes.die_with_parent()
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(output[1], 1)
                os.dup2(output[1], 2)
                for number in WARNINGS:
                    signal.signal(number, signal.SIG_IGN)
                project_imports.use_snapshot(node.launch.job)
                os.execve(line[0], line, self._environment(stage, trial, head))
            except BaseException as error:
                os.write(2, f"{error!r}\n".encode())
            finally:
                os._exit(1)
        os.close(output[1])
        self._launcher = processes.identify(self.pid)

    def _environment(self, stage: Attempt, trial: int | None, head: str) -> dict[str, str]:
        """Return the environment of `ray start`, which Ray's workers inherit.

        They get few of a rank's variables, because Ray sets their thread counts and any process
        group.
        """
        node, key = self._node, "RAY_preload_python_modules"
        of_task = rank_variables.for_rank(node.launch.job, stage, node.master, 0, trial)
        environment = without_outer_job(os.environ) | settings(head) | node.secrets
        environment |= {name: of_task[name] for name in _FOR_WORKERS if name in of_task}
        environment |= tracking.for_helpers(of_task)
        modules = [f"{__package__}.ray_worker", *filter(None, [environment.get(key)])]
        environment[key] = ",".join(modules)
        environment.pop(slurm_job.TASK_COUNT, None)  # Lightning would take it for a worker's world.
        return environment

    def check(self) -> Failure | None:
        """Note whether Ray has come up. Return a failure if it has ended, or else None."""
        now = time.time()
        # Ray writes this file once the head has accepted the node.
        if not self.is_up and (self._folder / "ray_current_cluster").exists():
            self.is_up, self._servers = True, _servers_below()
        # `ray start` itself ignores a server that ends with code 0, or by SIGTERM.
        watched = self._servers | {"`ray start`": self._launcher}
        gone = next((name for name, it in watched.items() if not processes.is_alive(it)), None)
        if not gone:
            self._seen_well = now
            return None
        host = processes.host()
        if not self.is_up:
            return self.failure("start", f"Ray did not start on {host}.")
        # The failure is backdated, to precede what the task raises on finding the node gone.
        message = f"Ray lost its node on {host}: {gone} ended while the job was running."
        return self.failure("killed", message, self._seen_well)

    def failure(self, kind: str, message: str, when: float | None = None) -> Failure:
        """Return a failure that quotes the end of Ray's logs, which do not outlast the job."""
        self._node.events.wait(0)
        said = [] if self.is_up else [self._log.tail()]
        for name in _SERVERS:
            with suppress(OSError):
                path = self._folder / "session_latest" / "logs" / f"{name}.err"
                if lines := path.read_text(errors="replace").strip().splitlines():
                    said += [f"The end of {path.name}:", *lines[-10:]]
        failure = Failure(
            kind, message, when or time.time(), host=processes.host(), traceback="\n".join(said)
        )
        return Mask(self._node.secrets.values()).failure(failure)


def _servers_below() -> dict[str, Process]:
    found = {}
    for pid in processes.descendants():
        with suppress(OSError):
            if (name := Path(f"/proc/{pid}/comm").read_text().strip()) in _SERVERS:
                found[name] = processes.identify(pid)
    return found
