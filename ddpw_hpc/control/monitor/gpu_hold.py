"""Holding the caller's own GPUs while it waits for a job elsewhere."""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...machine import slurm_job
from ...spec.errors import DdpwError, StoreError
from ...spec.kinds import kind_of
from ...spec.messages import say
from ...spec.site import LOCAL, SLURM, Site
from ...store.folder import JobFolder
from .status import status

if TYPE_CHECKING:
    from ..client import Client

_lock = threading.RLock()
_holder: Wait | None = None
"""The Wait that holds the GPUs. Several threads may wait, but only one holds them at a time."""
_local_jobs: set[JobFolder] = set()
_said: set[str] = set()
_clients: dict[Path, Client] = {}
"""The Client through which this process has reached a job, by the job's folder."""


def note_client(job: JobFolder, client: Client | None) -> None:
    """Make the client's configuration decide whether a wait for this job may hold GPUs."""
    if client:
        _clients[job.path] = client


def forbidden_here(client: Client | None = None) -> str | None:
    """Return why the configuration forbids holding this machine's GPUs, or None if it does not."""
    from ...keepalive.keeper import forbidden_in_job, refusal
    from ..config.settings import Config

    for name, target in Config.load(client).targets.items():
        kind = kind_of(name, Site(kind=target.get("kind", SLURM)))
        in_its_job = kind.in_scheduler and "host" not in target and slurm_job.job_id()
        is_here = name == LOCAL or in_its_job
        if is_here and not target.get("allow_keep_alive", True):
            return refusal(name)
    return forbidden_in_job()


def make_room(job: JobFolder) -> None:
    """Release held GPUs before a job starts on this machine. They are held again once it ends."""
    if not job.kind.queued:
        with _lock:
            _local_jobs.add(job)
            if _holder:
                _holder.close()


def _has_local_job() -> bool:
    for job in list(_local_jobs):
        with suppress(StoreError):  # It has been removed.
            if not status(job).end:
                return True
        _local_jobs.remove(job)
    return False


class Wait:
    """The keep-alive hold on the caller's GPUs during one wait for a job."""

    def __init__(self, job: JobFolder) -> None:
        self._job, self._stack = job, ExitStack()
        self._settings = job.platform.keep_alive if job.kind.queued else None
        self._deadline: float | None = None

    def tend(self) -> None:
        """Start holding the GPUs, if that is wanted and possible. Call it at each poll.

        If they cannot be held, it says why once, and the wait goes on.
        """
        global _holder
        if not self._settings:
            return
        with _lock:
            if _holder or _has_local_job():
                return
            try:
                _holder = self
                why = self._hold()
            except DdpwError as error:
                why = str(error).removeprefix("No GPU can be held: ").rstrip(".")
            if why is not None:
                self.close()
                self._settings = None
                if why and why not in _said:
                    _said.add(why)
                    say(f"keep_alive holds nothing, and the wait goes on as usual: {why}.")

    def _hold(self) -> str | None:
        """Start holding the GPUs and return None.

        Otherwise return the reason, which is empty once `max_duration` has passed.
        """
        from ...keepalive.held_time import HeldTime
        from ...keepalive.keeper import Keeper, refusal
        from ...machine import gpus

        job, settings = self._job, self._settings
        assert settings
        sites = [job.manifest.site, *(place.site for place in job.places())]
        if not all(site.allow_keep_alive for site in sites):
            return refusal(job.where)
        if not gpus.devices():  # Checking this first spares a login node the import of torch.
            return f"this machine has no GPU{gpus.describe_mask()}"
        if why := forbidden_here(_clients.get(job.path)):
            return why
        if self._deadline is not None and settings.max_duration:
            if (left := self._deadline - time.monotonic()) <= 0:
                return ""
            settings = dataclasses.replace(settings, max_duration=left)
        keeper = Keeper(settings)
        self._deadline = time.monotonic() + (settings.max_duration or math.inf)
        self._stack.enter_context(HeldTime(job.current(), in_task=False).counting(keeper))
        self._stack.enter_context(keeper)
        return None

    def close(self) -> None:
        global _holder
        with _lock:
            try:
                self._stack.close()
            finally:
                _holder = None if _holder is self else _holder
