"""The local stand-in for a scheduler: it starts each attempt's agents on this machine."""

from __future__ import annotations

import os
import time

from ..keepalive import gpus
from ..spec.platform import device_type
from ..store.folder import Attempt, Launch, Run
from ..store.schema import Begin, End, Failure, Handle, cancelled
from . import attempts, main, processes, verdict
from .guard import Guard
from .signals import Events, pause_after


def supervise(launch: Launch) -> int:
    processes.adopt_orphans()
    supervisor = _Supervisor(launch)
    launch.adopt(Handle(process=processes.identify(os.getpid())))
    return (supervisor.wait_for_parents() or supervisor.run(launch)).exit_code


class _Supervisor:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.platform, self.events = launch, launch.job.platform, Events()

    def called_off(self) -> End | None:
        submission = self.launch.submission
        if submission.attached and not processes.is_alive(submission.caller):
            why = "Cancelled, because the process that was waiting for it ended."
        elif self.events.terminations:
            why = "Cancelled by a signal to its supervisor."
        else:
            return self.launch.end()
        return self.launch.end() or self.launch.conclude(cancelled(why))

    def wait_for_parents(self) -> End | None:
        start = time.monotonic()
        while not (end := self.called_off()):
            parents = [job.current() for job in attempts.parents(self.launch) if job.launches()]
            for parent in parents:
                if not parent.end() and (gone := vanished(parent)):
                    parent.conclude(gone)
            ended = all(parent.end() for parent in parents)
            if broken := attempts.broken_chain(self.launch):
                return self.launch.conclude(broken)
            if ended:
                break
            self.events.wait(pause_after(time.monotonic() - start))
        return end

    def run(self, run: Run) -> End:
        while True:
            now, limit = time.time(), self.platform.timeout_min
            offset = run.log.stat().st_size if run.log.exists() else 0
            begin = Begin(now, now + limit * 60 if limit else None, log_offset=offset)
            attempt = attempts.open_next(self.launch, run, begin)
            guard = _LocalGuard(self, attempt)
            for index, variables in enumerate(self._node_variables()):
                guard.agents[self._start_agent(attempt, index, variables)] = index
            status = guard.watch()
            self.called_off()
            if end := attempts.close(self.launch, run, attempt, status):
                return end

    def _node_variables(self) -> list[dict[str, str]]:
        """Each rehearsed node sees only its own GPUs."""
        nodes, each = self.platform.n_nodes, self.platform.n_gpus_per_node
        if device_type(self.platform) != "cuda":
            return [{}] * nodes
        usable = gpus.visible()
        masks = [",".join(usable[node * each : (node + 1) * each]) for node in range(nodes)]
        names = {"CUDA_VISIBLE_DEVICES"} | {"HIP_VISIBLE_DEVICES"} & os.environ.keys()
        return [dict.fromkeys(names, mask) for mask in masks]

    def _start_agent(self, attempt: Attempt, index: int, variables: dict[str, str]) -> int:
        environment = {**os.environ, **variables}
        if self.launch.script.exists():
            line = ["bash", str(self.launch.script)]
        else:
            line = main.command(self.launch, "agent")
            environment |= self.platform.env
        return os.posix_spawnp(line[0], [*line, str(attempt.path), str(index)], environment)


class _LocalGuard(Guard):
    def __init__(self, supervisor: _Supervisor, attempt: Attempt) -> None:
        super().__init__(supervisor.launch, attempt, supervisor.events)
        self._supervisor = supervisor

    def tick(self) -> None:
        if self._supervisor.called_off():
            self.abort_in(0)
            if set(processes.descendants()) <= set(self.agents) or not self.attempt.arrivals():
                self.kill_agents()  # Still in `setup` or importing: there is no rank to wait for.
        elif time.time() >= self.deadline:
            self.deadline = float("inf")
            self.abort_in(0)
            self.interrupt(verdict.interruption("timeout", self.launch.job.platform))


def vanished(launch: Launch) -> End | None:
    """The end of a local job whose supervisor is gone. None while it may be running."""
    handle = launch.handle()
    process = handle and handle.process
    if not process or process.host != processes.host() or processes.is_alive(process):
        return None
    last = launch.last_attempt()
    if last is None:
        message = "The job's supervisor ended before it could start the job."
        return End("failed", Failure("start", message, traceback=launch.log_text()))
    if any(processes.runs(agent.pid, str(launch.path)) for agent in last.arrivals().values()):
        return None  # They are ending their ranks, and will say so.
    return last.end() or verdict.judge(verdict.gather(launch.job.platform, launch, last))
