"""Slurm as a Target."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
import time
from collections.abc import Iterator
from typing import Any

from ...lifecycle import attempts, retries, sweep_ends, verdict
from ...machine import processes
from ...spec.errors import DdpwError, UnschedulableError
from ...spec.messages import say, warn
from ...spec.platform import Platform, device_type
from ...spec.site import SLURM, Site
from ...spec.states import State
from ...store import growth, records
from ...store.folder import Launch, numbered
from ...store.growth import Addition
from ...store.outages import patiently
from ...store.schema import End, Failure, Handle, Manifest
from ...store.trials import Trials
from .. import scripts
from ..probe import Probe
from ..protocol import BatchTarget, Check, Report, never_arrived, state_by_folder, workers_needed
from . import cluster, option_names, queue, refusals, script, states, submit
from .states import Row

# The job folder shows a job's progress. Slurm is asked only for what the folder cannot show.
_LEAST_INTERVAL, _LONGEST_INTERVAL = 5.0, 60.0
_FRESH = 1.0
_CLOCK_SLACK = 2.0
_YOUNG = 300.0
_TIME_TO_FINISH = 5.0
_DEFAULT_PARALLELISM = 16
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)Submit|MaxJobCount")


def _why_no_slurm() -> str:
    return (
        f"there is no sbatch on the PATH of {processes.host()}. Work on the cluster's login node, "
        "or name a cluster as the target: `ddpw join HOST` adds one, and `ddpw targets` lists them."
    )


def _partitions() -> dict[str, Any]:
    if not shutil.which("sbatch"):
        raise DdpwError(_why_no_slurm())
    return {"partitions": cluster.probe()}


class Slurm(BatchTarget):
    """The target for a cluster whose commands are on this machine."""

    # The methods that submit nothing import their modules late, so a submission need not load them.

    def probe(self, platform: Platform, *, software: bool) -> Probe:
        from ..software import completed_probe

        return completed_probe(SLURM, platform, _partitions, software=software)

    def fit(
        self, platform: Platform, site: Site, probe: Probe
    ) -> tuple[Platform, str | None] | str:
        from . import gpu_fit

        return gpu_fit.suit(platform, site, probe.partitions)

    def plan(self, manifest: Manifest) -> list[dict[str, Any]]:
        from . import preview

        self.check(Platform(**manifest.platform))
        return preview.estimates(manifest)

    def script(self, manifest: Manifest) -> str:
        from . import preview

        return preview.script(manifest, dependencies)

    def choose_partition(self, manifest: Manifest) -> str:
        from . import preview

        return preview.best_partition(manifest)

    def diagnose(self) -> Iterator[Check]:
        from .checks import scheduler_checks

        return scheduler_checks()

    def check(self, platform: Platform) -> None:
        if device_type(platform) == "mps":
            raise UnschedulableError({platform.target: "device='mps' runs on this machine only."})
        if not shutil.which("sbatch"):
            raise UnschedulableError({platform.target: _why_no_slurm()})
        option_names.warn_of_misspellings(platform.slurm_additional_parameters)

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        return wanted or _DEFAULT_PARALLELISM

    def start(self, launch: Launch) -> None:
        """Submit the job. If a sweep meets a limit on arrays or queued jobs, use fewer workers.

        Such a limit is no error, because fewer workers only take longer. If even one is too many,
        wait for another job to end.
        """
        is_sweep, after = launch.job.manifest.sweep is not None, dependencies(launch)
        size, told = workers_needed(launch) if is_sweep else 1, False
        while True:
            if is_sweep:
                launch.set_size(size)
            chosen = script.for_site(
                launch.job.platform, script.options(launch, after, range(size))
            )
            scripts.save(launch, script.render(launch, chosen))
            try:
                submit.submit(launch, launch, chosen)
            except submit.Refused as refused:
                queue_full = is_sweep and _SUBMIT_LIMIT.search(str(refused))
                if not queue_full and (size == 1 or "job array" not in str(refused)):
                    raise refusals.explained(launch.job.platform, chosen, str(refused)) from None
            else:
                refusals.check_accepted(launch, chosen)
                return
            if size == 1:
                if not told:
                    say(
                        "you have as many jobs in Slurm as you may. Waiting for one of them to end."
                    )
                told = True
                time.sleep(min(max((time.time() - launch.submission.created) / 4, 2), 60))
            size = max(1, size - 1 if size <= 16 else size * 2 // 3)

    def reinforce(self, launch: Launch, addition: Addition) -> None:
        wanted = script.options(launch, dependencies(launch), addition.workers)
        chosen = script.for_site(launch.job.platform, wanted)
        scripts.save(addition, script.render(launch, chosen))
        try:
            submit.submit(launch, addition, chosen)
        except submit.Refused as refused:
            warn(
                f"the sweep's present workers run the new trials, as Slurm refused more: {refused}"
            )

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        if end := _plain_success(launch):
            return Report.of(end)
        handle, age = launch.handle(), time.time() - launch.submission.created
        looked = time.time()
        interval = _FRESH if fresh else min(max(age / 20, _LEAST_INTERVAL), _LONGEST_INTERVAL)
        interval = max(interval, launch.job.manifest.site.poll_interval)
        news = max(handle.time, Trials(launch.job, launch.number).last_change()) if handle else 0
        if not fresh and time.time() - news < interval:
            return Report(state_by_folder(launch))
        answer = queue.jobs(
            handle.cluster if handle else None, interval, shared=bool(handle) and not fresh
        )
        if answer.error:
            return Report(State.UNKNOWN, f"Slurm cannot be reached: {answer.error}")
        handle = handle or submit.find(launch, answer)
        if handle is None:
            end = never_arrived(launch)
            return Report.of(end) if end else Report(State.PENDING, "It is being submitted.")
        ids = {handle.slurm_id, *growth.slurm_ids(launch)}
        rows = [row for row in answer.rows if row.id in ids]
        if not rows and answer.asked < looked and age < _YOUNG:
            # The answer may be older than the job, which another host's clock has dated.
            answer = queue.jobs(handle.cluster, max_age=0)
            rows = [row for row in answer.rows if row.id in ids]
        if live := [row for row in rows if not row.is_final]:
            return _live(launch, live, answer.asked)
        if not rows and (answer.error or answer.asked < handle.time + _CLOCK_SLACK):
            return Report(state_by_folder(launch))
        # squeue comes first: sacct shows NODE_FAIL for a job that is already pending again.
        rows = rows or queue.history(handle.cluster, handle.slurm_id or "")
        return Report.of(_settle(launch, handle, max(rows, key=_telling, default=None)))

    def stop(self, launch: Launch) -> None:
        handle = launch.handle() or submit.find(launch, queue.jobs(None, max_age=0))
        if handle and handle.slurm_id:
            ids = {handle.slurm_id, *growth.slurm_ids(launch)}
            reply = queue.ask("scancel", *queue.route(handle.cluster), *sorted(ids))
            if not reply.ok and "Invalid job id" not in reply.error:
                warn(
                    f"{reply.error}. The job will end by itself when it sees that it is cancelled."
                )

    def holds(self, launch: Launch) -> bool:
        handle = launch.handle()
        if not handle or not shutil.which("squeue"):
            return False
        answer, ids = queue.jobs(handle.cluster, _FRESH), growth.slurm_ids(launch)
        rows = [row for row in answer.rows if row.id in ids]
        return bool(answer.error) or any(
            not r.is_final and r.state not in states.WAITING for r in rows
        )


def _telling(row: Row) -> tuple[bool, bool]:
    """Return a sort key that is highest for the row that says most about how an array ended."""
    return row.state == "CANCELLED", row.state != "COMPLETED"


def _cluster_of(launch: Launch) -> str | None:
    """Return the name of the cluster that sbatch will send a launch to, if it is known."""
    named = script.options(launch).get("clusters") or os.environ.get("SBATCH_CLUSTERS")
    return str(named) if named else queue.own_cluster()


def dependencies(launch: Launch) -> list[str]:
    """Return Slurm's dependencies on those jobs in `after` that have not ended."""
    waiting = [parent.current() for parent in attempts.parents(launch) if parent.launches()]
    handles = [(parent, parent.handle()) for parent in waiting if not parent.end()]
    for parent, handle in handles:
        if not handle or not handle.slurm_id:
            reason = f"after names job {parent.job.id}, which is not in Slurm. Wait for it first."
            raise UnschedulableError({launch.job.platform.target: reason})
        here = _cluster_of(launch) if handle.cluster else None
        if here and handle.cluster != here and {here, handle.cluster} - {*queue.federation()}:
            reason = (
                f"after names job {parent.job.id}, which is on the cluster {handle.cluster!r}, and "
                f"this job would go to {here!r}. Slurm cannot wait for a job of another cluster. "
                f"Run `ddpw wait {parent.job.id}` first, or submit both to one cluster."
            )
            raise UnschedulableError({launch.job.platform.target: reason})
    # A sweep may complete although some of its workers were cancelled or lost.
    kinds = {True: "afterany", False: "afterok"}
    return [":".join([kinds[bool(p.job.manifest.sweep)], *growth.slurm_ids(p)]) for p, _ in handles]


def _plain_success(launch: Launch) -> End | None:
    """Record and return the end of an attempt that all nodes finished undisturbed, or else None.

    The batch script gets a few seconds to do so itself, because it can ask Slurm whether the task
    had itself requeued. But srun cannot return while the controller is down.
    """
    attempt, platform = launch.last_attempt(), launch.job.platform
    if attempt and len(numbered(attempt.names(), "done", ".json")) == platform.n_nodes:
        last = patiently((attempt.path / "done-0.json").stat, attempt.path).st_mtime
        is_overdue = abs(time.time() - last) > _TIME_TO_FINISH
        if is_overdue and verdict.undisturbed(verdict.gather(launch.job, launch, attempt)):
            return attempts.close(launch, launch, attempt)
    return None


def _live(launch: Launch, rows: list[Row], asked: float) -> Report:
    begins = (attempt.begin() for attempt in launch.latest_attempts())
    outdated = any(begin and begin.time > asked - _CLOCK_SLACK for begin in begins)
    if all(row.state in states.WAITING for row in rows) and not outdated:
        return Report(State.PENDING, states.why_waiting(rows[0]))
    state = state_by_folder(launch)
    unusual = all(row.state != "RUNNING" for row in rows) and not outdated
    starting = "Its nodes are starting." if state is State.PENDING else ""
    return Report(state, f"Slurm shows it as {rows[0].state}." if unusual else starting)


def _settle(launch: Launch, handle: Handle, row: Row | None) -> End:
    """Return the end of a job that Slurm has finished with, but that recorded no end of its own."""
    records.refresh(launch.path)
    if end := launch.end() or attempts.broken_chain(launch):
        return end
    platform, last = launch.job.platform, launch.last_attempt()
    kind = states.FINAL.get(row.state) if row else None
    reported = verdict.interruption(kind, platform) if kind else None
    status = (row.exit_code or None) if row else None
    if launch.job.manifest.sweep and (end := sweep_ends.given_up(launch, reported)):
        return end
    if last and not last.end():
        end = verdict.judge(verdict.gather(launch.job, launch, last, status, reported))
    elif reported:
        end = verdict.ending(reported)
    elif earlier := last and last.end():
        end = earlier
    else:
        return End("failed", _never_began(launch, handle, row))
    if retries.final_end(end, platform, len(launch.attempts())):
        return end
    return dataclasses.replace(
        end, note=f"Slurm did not requeue it. `ddpw retry {launch.job.id}` continues it."
    )


def _never_began(launch: Launch, handle: Handle, row: Row | None) -> Failure:
    if row and (failure := verdict.unwritable(row.exit_code)):
        return failure
    run = launch.worker(0) if launch.job.manifest.sweep else launch
    if run.log.name in launch.names():
        message = "The batch script ended before it could start the job."
        return Failure("start", message, traceback=run.log_text()[-2000:])
    if row and row.reason == "BadConstraints":
        return Failure("start", "Slurm found no nodes that fit the request. `ddpw plan` says why.")
    if row is None:
        message = (
            f"Slurm has forgotten job {handle.slurm_id}, and it never began. Either it was "
            f"cancelled while it waited, or the nodes cannot see the job folder {launch.job.path}."
        )
        return Failure("start", message)
    return Failure(
        "start",
        f"The nodes cannot see the job folder {launch.job.path}: Slurm ended the job as "
        f"{row.state} ({row.exit_code}:{row.signal}) without writing its log there. Point "
        "DDPW_HOME at a file system that the nodes share and can write to.",
    )
