"""Starting, watching and ending jobs for a caller elsewhere. Each request is safe to repeat."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

from ...machine import processes, secrets
from ...machine.device_locks import Claim, Slots
from ...node.supervision import multi_host
from ...spec.errors import DdpwError, PlatformError, StoreError
from ...store import mirror, records
from ...store.changes import RECORDS, SENDING, Changes, Piece, kind_of
from ...store.file_choice import FileChoice
from ...store.folder import Attempt, JobFolder, Launch, LaunchExistsError
from ...store.home import Home, erase, remove, set_aside
from ...store.records import refresh
from ...store.schema import End, Handle, Submission, cancelled
from ...targets import target_of
from ...targets.host import Host
from ...targets.protocol import Report
from ...transport.wire import Message
from ..monitor import logs, status, trial_cancel, visibility
from ..submit import clean_marker, revisions, submission
from . import login_environment, uploads

Reference = dict[str, Any]


def _open(reference: Reference) -> JobFolder:
    job = login_environment.folder(reference)
    if "job.json" in job.names() and job.kind.in_scheduler:
        login_environment.has_slurm()
    return job


def _has(job: JobFolder, launch: int) -> bool:
    return f"launch-{launch}" in job.names()


def _readable(job: JobFolder, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Yield the pieces, and report a failed read as an error of this job, to be asked for again."""
    try:
        yield from pieces
    except OSError as error:
        raise StoreError(f"Cannot read {error.filename or job.path}: {error.strerror}.") from error


def _check_secrets(job: JobFolder) -> None:
    wanted = {n: ref for n, ref in job.platform.secrets.items() if ref.startswith("env:")}
    try:
        secrets.resolve({} if job.platform.setup else wanted, job.manifest.cwd)
    except PlatformError as error:
        raise PlatformError(f"{error} The caller does not have it either.") from None


class Jobs:
    """The requests about jobs that the far end answers, one for each public method."""

    def __init__(self, emit: Callable[[Any, bytes], None]) -> None:
        self._emit = emit
        self._changes: dict[str, Changes] = {}
        self._reserved: dict[str, Slots] = {}
        self.incoming: Iterator[Message] = iter(())

    def start(
        self,
        job: Reference,
        launch: int,
        first_attempt: int,
        secrets: dict[str, str],
        revised: dict[str, Any] | None,
    ) -> dict[str, Any]:
        """Start a launch unless it exists, or resume it if it has stalled. Return its handle.

        `revised` is the caller's manifest, if a retry has changed the job.
        """
        folder = _open(job)
        with mirror.locked(folder.path, "start"), login_environment.with_variables(secrets):
            if not _has(folder, launch):
                caller = processes.identify(os.getpid())
                try:
                    with revisions.prepared(folder, uploads.revised(folder, revised)) as manifest:
                        _check_secrets(folder.under(manifest) if manifest else folder)
                        record = Submission(time.time(), first_attempt, caller, manifest=manifest)
                        submission.begin(folder.add_launch(launch, record))
                except LaunchExistsError:  # A caller on this machine has started the same retry.
                    pass
                except Exception:
                    if not folder.launches():
                        remove(folder.path)
                    raise
            elif status.status(folder).stalled:
                _check_secrets(folder)
                Host().resume(folder.current())
        own = folder.launch(launch)
        # A cancel that came first has made the launch without the caller's changes.
        is_retry = launch and _has(folder, launch) and own.handle()
        if is_retry and own.manifest.revision != (revised["revision"] if revised else ""):
            raise DdpwError(f"Job {folder.id} has been retried already, with other settings.")
        handle = own.handle()
        return dataclasses.asdict(handle) if handle else {}

    def look(self, questions: list[dict[str, Any]], fresh: bool, again: bool) -> list[Any]:
        """Return a report for each job that is asked about, and send its files' changes."""
        answers: list[Any] = []
        for index, question in enumerate(questions):
            try:
                answers.append(self._look(index, fresh, again, **question))
            # One job's error must not hide the answers for the others.
            except (StoreError, PlatformError) as error:
                answers.append({"error": f"On {processes.host()}: {error}"})
        return answers

    def _look(
        self,
        index: int,
        fresh: bool,
        again: bool,
        job: Reference,
        launch: int,
        kinds: list[str],
        known: Any,
        was_there: bool,
        is_rented: bool,
        choice: list[list[str]] | None,
    ) -> dict[str, Any] | None:
        folder = _open(job)
        if not _has(folder, launch):
            if was_there and not os.path.isdir(jobs := folder.path.parent):
                raise StoreError(
                    f"the folder of all jobs, {jobs}, is gone, so its mount may have been lost. If "
                    f"it was deleted, end the job with `ddpw cancel {folder.id}`."
                )
            # The mount may have come back since the listing.
            if not was_there or not _has(folder, launch):
                return None
        earlier = folder.launch(launch).end()
        report = Report.of(earlier) if earlier else status.status(folder, fresh=fresh)
        end = report.end
        settled = end and (
            end.reason == "completed"
            or (bool(kinds) and not target_of(folder).holds(folder.launch(launch)))
        )
        if known is not None:
            self._changes[job["name"]] = Changes(folder, known)
        uncached = again or bool(end and visibility.lag(folder, end))
        changes, wanted = self._changes[job["name"]], frozenset(kinds)
        chosen = FileChoice(*map(tuple, choice or ()))
        if choice is not None:  # The caller shows this transfer's progress.
            with suppress(OSError):
                self._emit({"job": index, "backlog": changes.backlog(launch, wanted, chosen)}, b"")
        pieces = changes.since(launch, wanted, chosen, uncached=uncached)
        for head, data in _readable(folder, pieces):
            if is_rented and kind_of(head["name"]) != RECORDS:
                with suppress(OSError):  # This holds the watchdog back.
                    (folder.path.parent.parent / SENDING).touch()
            self._emit(head | {"job": index}, data)
        return dataclasses.asdict(report) | {"settled": bool(settled)}

    def tails(
        self,
        job: Reference,
        stages: list[str],
        rank: int | None,
        lines: int | None,
        again: bool,
        sizes: dict[str, int],
    ) -> None:
        """Send the stages' logs from the `sizes` that the caller has, or their last `lines`."""
        folder = _open(job)
        for name in stages if "job.json" in folder.names() else ():
            stage = Attempt(folder.path / name, 0)
            if again:
                visibility.uncover(folder, stage.path)
            for log in (stage.log(one) for one in stage.logged_ranks() if rank in (None, one)):
                if again:
                    refresh(log)
                if (start := sizes.get(f"{name}/{log.name}")) is None:
                    # One byte more is the newline by which the caller finds the first line.
                    start = 0 if lines is None else max(logs.tail_start(log, lines) - 1, 0)
                pieces = Changes(folder, {}).rest_of(f"{name}/{log.name}", start)
                for head, data in _readable(folder, pieces):
                    self._emit(head, data)

    def launches(self, job: Reference, after: int) -> list[dict[str, Any]]:
        """Describe the launches with a number above `after`."""
        found = []
        for launch in (one for one in _open(job).fresh_launches() if one.number > after):
            handle, submitted = launch.handle() or Handle(), dataclasses.asdict(launch.submission)
            ids = {"slurm_id": handle.slurm_id, "cluster": handle.cluster}
            found.append({"number": launch.number, "submission": submitted, **ids})
        return found

    def submitted_here(self, root: str | None, most: int | None, known: list[str]) -> list[Any]:
        """Describe those of the `most` newest jobs that the caller does not know."""
        found, passed = [], set(known)
        for job in itertools.islice(login_environment.store(root).jobs(), most):
            with suppress(DdpwError, OSError):  # A damaged job must not hide the others.
                if job.id in passed or (own := job.manifest).away or own.part:
                    continue
                labels = (job.path / "parameters.jsonl").read_text("utf-8") if own.sweep else ""
                launches = self.launches({"root": root, "name": job.id}, after=-1)
                facts = {"kind": job.kind.name, "is_open": not job.current().end()}
                record = {"manifest": dataclasses.asdict(own), "parameters": labels}
                found.append(facts | record | {"launches": launches})
        return found

    def cancel(self, job: Reference, launch: int, why: str) -> bool | None:
        """Cancel a launch, and return whether it ends as cancelled, or None if the job is not here.

        A launch that has not arrived yet is recorded as cancelled, so that it never starts.
        """
        folder = _open(job)
        if "job.json" not in folder.names():
            return None
        own = folder.launch(launch)
        with mirror.locked(folder.path, "start"):
            if own not in folder.fresh_launches():
                earlier = folder.attempts()
                first = earlier[-1].number + 1 if earlier else 0
                record = Submission(time.time(), first, processes.identify(os.getpid()))
                with suppress(LaunchExistsError):
                    folder.add_launch(launch, record).conclude(cancelled(why))
            end = None if status.cancel_launch(own, why) else own.end()
        return end is None or end.reason == "cancelled"

    def extend(
        self, job: Reference, token: str, defaults: dict[str, Any] | None, secrets: dict[str, str]
    ) -> list[int]:
        """Add the trials that come with the request. Return their first index, and the next."""
        from ..submit import extension

        request = extension.Extension(list(self.incoming), token, defaults)
        with login_environment.with_variables(secrets):
            _check_secrets(folder := _open(job))
            added = extension.add(folder, request)
        return [added.start, added.stop]

    def cancel_trial(self, job: Reference, trial: int) -> bool:
        return trial_cancel.cancel(_open(job), trial)

    def withdraw(self, job: Reference, launch: int) -> None:
        """Cancel and remove this host's part of a launch, because another host refused its own."""
        folder = _open(job)
        if _has(folder, launch):
            status.cancel(folder)
            remove(folder.launch(launch).path)
        if not folder.launches():
            remove(folder.path)

    def close(self, job: Reference, launch: int, end: dict[str, Any]) -> None:
        """Record the end that the caller has decided for a launch that spans several hosts."""
        _open(job).launch(launch).conclude(records.decode(end, End))

    def holds(self, job: Reference) -> bool:
        folder = _open(job)
        return bool(folder.launches()) and target_of(folder).holds(folder.current())

    def stacks(self, job: Reference, trial: int | None) -> list[dict[str, Any]]:
        from ..access import stack_requests
        from ..sweep import Sweep

        folder = _open(job)
        found = stack_requests.ask(folder, None if trial is None else Sweep(folder)[trial])
        return [dataclasses.asdict(node) for node in found]

    def forget(self, jobs: list[Reference], launches: list[int]) -> list[bool]:
        """Remove ended jobs, and the snapshots that only they used. Return which jobs are gone.

        A job stays if it has more launches than the caller knows of.
        """
        from ..admin import cleanup

        stores = [login_environment.store(job["root"]) for job in jobs]
        folders = [login_environment.folder(job) for job in jobs]
        with clean_marker.cleaning(stores):
            gone = [len(f.fresh_launches()) <= n for f, n in zip(folders, launches, strict=True)]
            trash = [set_aside(folder.path) for folder in itertools.compress(folders, gone)]
        for path in trash:
            erase(path)
        cleanup.carry_out(cleanup.plan(Home.default(), math.inf, stores))
        return gone

    def reserve(self, job: Reference, launch: int, attempt: int) -> str:
        """Lock this host's devices for a job that spans several hosts. Return "", or why not."""
        own = _open(job).launch(launch)
        self.release(job)
        if own.end() or Host().holds(own) or attempt in [a.number for a in own.attempts()]:
            return "Another caller has started it."
        with closing(Claim(own.job.platform, own.submission.created, own.job.id)) as claim:
            if (slots := claim.attempt()) is None:
                return claim.why
        self._reserved[job["name"]] = slots
        return ""

    def release(self, job: Reference) -> None:
        if slots := self._reserved.pop(job["name"], None):
            slots.close()

    def start_node(
        self,
        job: Reference,
        launch: int,
        attempt: int,
        hosts: list[str],
        first: list[str],
        token: str,
        secrets: dict[str, str],
    ) -> list[str]:
        """Start this host's node on its reserved devices. Return node 0's port and addresses."""
        own: Launch = _open(job).launch(launch)
        if job["name"] not in self._reserved:
            raise DdpwError(f"The connection to {processes.host()} broke while the job started.")
        with login_environment.with_variables(secrets | {multi_host.TOKEN: token}):
            _check_secrets(own.job)
            return Host().start_node(own, self._reserved[job["name"]], attempt, hosts, first)
