"""The supervisor, which starts and judges each attempt where no batch script of ours does."""

from __future__ import annotations

import dataclasses
import math
import os
import time
from contextlib import closing
from functools import partial
from itertools import islice

from ...lifecycle import attempts, sweep_ends, verdict
from ...machine import gpus, processes, slurm_commands, slurm_job
from ...machine.gpu_masks import gpu_mask, locked_mask
from ...machine.signals import NUDGE, Events, pause_after
from ...spec.environment import RAY_TOKEN
from ...spec.platform import device_type
from ...store import growth, records
from ...store.folder import Attempt, Launch, Run
from ...store.schema import Begin, End, Failure, Handle, Note, cancelled
from ..common import steps
from .guard import LOOK_EVERY, Guard
from .tenancy import Tenancy

WAITING = "waiting.json"


def supervise(launch: Launch) -> int:
    """Wait for the jobs that a launch is to run after, and then run it to its end."""
    processes.adopt_orphans()
    supervisor = Supervisor(launch, launch.submission.slot)
    launch.adopt(Handle(process=processes.identify(os.getpid())))
    if not supervisor.wait_for_parents():
        if launch.job.manifest.sweep:
            supervisor.run_workers()
        else:
            supervisor.run(launch)
    return 0


class Supervisor:
    """The stand-in for a scheduler, for one launch or for one worker of a sweep."""

    def __init__(self, launch: Launch, slot: int, chief: int | None = None) -> None:
        """Set up a supervisor whose `slot` picks its part of this machine's GPUs.

        For a worker, `chief` is the process id of the sweep's own supervisor.
        """
        self.launch, self.platform, self.events = launch, launch.job.platform, Events()
        self._slot, self._chief = slot, chief
        self.gpus: list[str] | None = None
        """The GPUs that this job has locked, if it runs on a plain host."""
        self.ray_token = os.urandom(32).hex()
        self._end: End | None = None
        self._next_look = 0.0
        self._tenancy = Tenancy(launch) if launch.job.kind.held else None

    def called_off(self) -> End | None:
        """Return the launch's end, or None if it is to go on.

        This records the end if the caller of an attached launch has gone, if this process was told
        to end, or if the sweep's supervisor was killed.
        """
        submission = self.launch.submission
        if submission.attached and not processes.is_alive(submission.caller):
            why = "Cancelled, because the process that was waiting for it ended."
        elif self.events.terminations:
            why = "Cancelled by a signal to its supervisor."
        elif self._chief not in (None, os.getppid()):
            return self.launch.conclude(
                End("worker_lost", Failure("killed", "The sweep's supervisor was killed."))
            )
        else:
            if self._tenancy and not self._end and (cut_off := self._tenancy.tend()):
                self._end = self.launch.conclude(cut_off)
            return self._recorded_end()
        self._end = self._end or self.launch.conclude(cancelled(why))
        return self._end

    def _recorded_end(self) -> End | None:
        """Return the launch's end. A cancel on this host nudges us, so we need not look often."""
        if not self._end and (self.events.nudged or time.monotonic() >= self._next_look):
            self.events.nudged, self._next_look = False, time.monotonic() + LOOK_EVERY
            self._end = self.launch.end()
        return self._end

    def wait_for_parents(self) -> End | None:
        """Wait for the jobs that this one runs after. Return its end if it is not to run."""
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

    def run_workers(self) -> None:
        """Run a sweep's workers until all have ended, restarting any whose supervisor is killed.

        Each worker has a supervisor of its own, which adopts only that worker's orphans. A worker
        that is added later takes the slot, and so the GPUs, of one that has ended.
        """
        launch, chief, plan = self.launch, os.getpid(), self.launch.job.manifest.sweep
        running: dict[int, tuple[int, int]] = {}  # The worker and the slot of each process.
        waiting: list[int] = []
        known, next_look = 0, 0.0
        while True:
            if not running or time.monotonic() >= next_look:
                asked = growth.workers_asked(launch.listed(fresh=bool(known)))
                waiting += [] if known and self._end else range(known, asked)
                known, next_look = asked, time.monotonic() + LOOK_EVERY
            taken = {slot for _, slot in running.values()}
            free = (n for n in range(max(plan.parallelism if plan else 1, 1)) if n not in taken)
            for slot in islice(free, len(waiting)):
                work = partial(_supervise_worker, launch, number := waiting.pop(0), slot, chief)
                running[self.events.run_forked(work)] = number, slot
            if not running:
                break
            self.events.wait(0.2)
            if self.events.nudged:
                next_look = 0.0
            if self.called_off():
                for pid in running:
                    processes.send(pid, NUDGE)
            for pid, code in processes.reap()[0].items():
                if (worker := running.pop(pid, None)) and code < 0 and not launch.end():
                    waiting.append(worker[0])
        processes.end_descendants(grace=1)

    def run(self, run: Run) -> End:
        """Start one attempt after another until the run has an end, and return that end."""
        last = run.last_attempt()  # There is one if this supervisor replaces one that was killed.
        if last and (end := attempts.close(self.launch, run, last)):
            return end
        if self.launch.job.kind.locks_devices and (end := self._lock_devices()):
            return end
        if not self._tenancy:
            return self._attempts(run)
        try:
            return self._take_seats(self._tenancy) or self._attempts(run)
        finally:
            self._tenancy.leave()

    def _attempts(self, run: Run) -> End:
        tenancy = self._tenancy
        while True:
            begin = self.begin(run)
            attempt = attempts.open_next(self.launch, run, begin)
            guard = LocalGuard(self, attempt)
            for index, variables in enumerate(self._node_variables(begin)):
                guard.agents[self.start_agent(attempt, index, variables)] = index
            status, attempt = guard.watch(), guard.attempt
            self.called_off()
            amend = tenancy.amend if tenancy else None
            if end := attempts.close(self.launch, run, attempt, status, amend=amend):
                return end
            if tenancy and (end := tenancy.ending()):
                return self.launch.conclude(end)
            signalled = any(done.signalled for done in attempt.done().values())
            if begin.held_until and not tenancy and (end := attempt.end()):
                note = (
                    f"The allocation is ending. `ddpw retry {self.launch.job.id}` continues it "
                    "in another."
                )
                if signalled or time.time() >= begin.held_until - guard.notice:
                    return self.launch.conclude(dataclasses.replace(end, note=note))

    def _take_seats(self, tenancy: Tenancy) -> End | None:
        """Wait until the run has its part of a held allocation, or return its end."""
        told, start = "", time.monotonic()
        while not (end := self.called_off()):
            if refusal := tenancy.take():
                return self.launch.conclude(refusal)
            if tenancy.grant:
                break
            if tenancy.why != told:
                records.write(self.launch.path / WAITING, Note(told := tenancy.why))
            self.events.wait(max(pause_after(time.monotonic() - start), 0.05))
        return end

    def _lock_devices(self) -> End | None:
        """Wait until this job has locked its devices on a plain host, or return its end.

        The locks are released when this process ends.
        """
        from ...machine.device_locks import Claim

        launch, told = self.launch, ""
        claim = Claim(self.platform, launch.submission.created, f"{launch.job.id}-{os.getpid()}")
        with closing(claim):
            while not (end := self.called_off()):
                if slots := claim.attempt():
                    self._slots, self.gpus = slots, slots.gpus
                    break
                if claim.why != told:
                    records.write(launch.path / WAITING, Note(told := claim.why))
                self.events.wait(0.5)
        return end

    def begin(self, run: Run) -> Begin:
        """Return a new attempt's record."""
        now, around = time.time(), Begin(0)
        if self._tenancy:
            around = self._tenancy.begin()
        elif self.launch.job.kind.in_scheduler:
            standing, hosts = slurm_commands.standing(), slurm_commands.host_names()
            if self.launch.job.manifest.sweep and hosts:  # Workers take the nodes in turns.
                size = self.platform.n_nodes
                hosts = hosts[self._slot % max(len(hosts) // size, 1) * size :][:size]
            ends = standing.deadline if standing else None
            around = Begin(0, ends, slurm_job.restarts(), 0, hosts, *slurm_commands.supervision())
        limit = now + (self.platform.timeout_min or math.inf) * 60
        deadline = min(around.deadline or math.inf, limit)
        return dataclasses.replace(
            around,
            time=now,
            deadline=deadline if deadline < math.inf else None,
            log_offset=run.log_size(),
            held_until=around.deadline,
            has_checkpoints=None,
        )

    def _node_variables(self, begin: Begin) -> list[dict[str, str]]:
        """Return the variables of each agent to start, which show it only its own GPUs."""
        nodes, each = self.platform.n_nodes, self.platform.n_gpus_per_node
        seats = self._tenancy.variables() if self._tenancy else {}
        if self.launch.job.kind.in_scheduler:
            return [seats | {"DDPW_NODES": ",".join(begin.hosts)}]  # One srun starts them all.
        if seats:
            return [seats] * nodes
        if self.gpus is not None:
            return [locked_mask(self.gpus)]
        if device_type(self.platform) != "cuda":
            return [{}] * nodes
        usable = gpus.visible()[self._slot * nodes * each :]
        return [gpu_mask(usable[node * each : (node + 1) * each]) for node in range(nodes)]

    def start_agent(self, attempt: Attempt, index: int, variables: dict[str, str]) -> int:
        """Start the agent of node `index`, and return its process id."""
        environment = {**os.environ, **variables}
        # In an allocation, the script that runs srun makes its own token.
        if self.platform.engine == "ray" and not self.launch.job.kind.in_scheduler:
            environment[RAY_TOKEN] = self.ray_token
        if self.launch.script.exists():
            line = ["bash", str(self.launch.script)]
        else:
            line = steps.command(self.launch, "agent")
            environment |= self.platform.env
        return os.posix_spawnp(line[0], [*line, str(attempt.path), str(index)], environment)


def _supervise_worker(launch: Launch, number: int, slot: int, chief: int) -> int:
    processes.adopt_orphans()
    worker = launch.worker(number)
    log = os.open(worker.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    for stream in (1, 2):
        os.dup2(log, stream)
    Supervisor(launch, slot, chief).run(worker)
    return 0


class LocalGuard(Guard):
    """The guard that runs inside a supervisor, and enforces cancels and the time limit itself."""

    def __init__(self, supervisor: Supervisor, attempt: Attempt) -> None:
        super().__init__(supervisor.launch, attempt, supervisor.events)
        self._supervisor = supervisor

    def tick(self) -> None:
        if self._supervisor.called_off():
            self.abort_in(0)
            if set(processes.descendants()) <= set(self.agents) or not self.attempt.arrivals():
                self.kill_agents()  # Still in `setup` or importing: there is no rank to wait for.
        elif time.time() >= self.deadline and self.catch_up() and time.time() >= self.deadline:
            self.deadline = float("inf")
            self.abort_in(0)
            self.interrupt(verdict.interruption("timeout", self.launch.job.platform))


def vanished(launch: Launch) -> End | None:
    """Return the end of a local job whose supervisor is gone, or None while it may be running."""
    handle = launch.handle()
    process = handle and handle.process
    if not process or process.host != processes.host() or processes.is_alive(process):
        return None
    agents = (agent for last in launch.latest_attempts() for agent in last.arrivals().values())
    if any(processes.runs(agent.pid, str(launch.path)) for agent in agents):
        return None  # The agents are ending their ranks, and will record that.
    if last := launch.last_attempt():
        return last.end() or verdict.judge(verdict.gather(launch.job, launch, last))
    if launch.workers():
        lost = Failure(
            "lost", "The sweep's processes were lost: the host went down, or they were killed."
        )
        return sweep_ends.given_up(launch) or verdict.ending(lost)
    message = "The job's supervisor ended before it could start the job."
    return End("failed", Failure("start", message, traceback=launch.log_text()))
