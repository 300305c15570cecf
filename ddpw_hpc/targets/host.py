"""A plain host, as seen from that host: this machine, with a queue for its devices."""

from __future__ import annotations

import dataclasses
import json
import os
import time
from collections.abc import Sequence

from ..lifecycle import attempts, retries, verdict
from ..machine import processes
from ..machine.device_locks import Slots
from ..node.common import rendezvous, steps
from ..node.supervision import multi_host, supervisor
from ..spec.platform import Platform
from ..spec.site import HOST
from ..spec.states import State
from ..store import records
from ..store.folder import JobFolder, Launch
from ..store.schema import End, Failure, Handle, Note, Process
from .local import Local
from .protocol import Report, never_arrived


def spans(job: JobFolder) -> bool:
    """Whether a job on plain hosts has a node on each of several hosts."""
    return job.platform.n_nodes > 1


def final_end(launch: Launch, end: End) -> End | None:
    """Return the end of the launch after an attempt's `end`, or None if another attempt is due.

    A lost host may come back days later, so the job starts there again only if it sets `retry`.
    """
    platform = launch.job.platform
    if end.reason == "worker_lost" and platform.retry is None:
        return dataclasses.replace(end, note=f"`ddpw retry {launch.job.id}` continues it.")
    return retries.final_end(end, platform, len(launch.attempts()))


class Host(Local):
    """The target for a plain host, which runs on that host."""

    probed_as = HOST

    def check(self, platform: Platform) -> None:
        """Do nothing, because placement has already checked this host."""

    def start(self, launch: Launch) -> None:
        if spans(launch.job):
            self.write_script(launch)
            return
        super().start(launch)
        # Wait briefly, so that the next placement finds this job's devices taken.
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline and not launch.job.platform.after:
            if launch.latest_attempts() or {supervisor.WAITING, "end.json"} & {*launch.names()}:
                break
            time.sleep(0.01)

    def resume(self, launch: Launch) -> None:
        """Start a new supervisor for a job that stalled when its host was lost."""
        self._replace(launch, steps.command(launch, "supervise"))

    def _replace(self, launch: Launch, command: list[str], fds: Sequence[int] = ()) -> None:
        process = self.spawn(launch, command, fds)
        records.write(launch.path / "handle.json", Handle(process=process))

    def start_node(
        self, launch: Launch, slots: Slots, attempt: int, hosts: list[str], first: list[str]
    ) -> list[str]:
        """Start this host's node, and return the first node's port followed by its addresses.

        `first` is empty on the first host. The other hosts are given what the first returned.
        """
        listener = None if first else rendezvous.reserve_port(None, listen=True, public=True)
        if listener:
            own = rendezvous.own_addresses(launch.job.manifest.site)
            given = filter(None, [launch.job.platform.master_addr])
            first = [str(listener.getsockname()[1]), *given, *own]
        door = listener.detach() if listener else None
        orders = multi_host.Orders(
            attempt, hosts, slots.gpus, slots.descriptors, first[1:], int(first[0]), door
        )
        command = [*steps.command(launch, "span"), json.dumps(dataclasses.asdict(orders))]
        try:
            self._replace(launch, command, [*slots.descriptors, *filter(None, [door])])
        finally:
            if door:
                os.close(door)
        return first

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        handle = launch.handle()
        process = handle.process if handle else None
        if process and process.host != processes.host():
            return super().poll(launch, fresh=fresh)
        if spans(launch.job):
            return self._poll_node(launch, process)
        if not process:
            end = never_arrived(launch)
            return Report.of(end) if end else Report(State.PENDING, "It is being submitted.")
        report = super().poll(launch, fresh=fresh)
        if report.end and not launch.end():
            return _after_loss(launch, report.end)
        note = launch.read(supervisor.WAITING, Note) if report.state is State.PENDING else None
        return Report(report.state, note.text) if note else report

    def _poll_node(self, launch: Launch, process: Process | None) -> Report:
        """Report this host's node as running or pending, and record it if the node was lost.

        It never reports an end: only the caller, which sees every host, can tell that a job on
        several hosts has ended.
        """
        if process and self.holds(launch):
            return Report(State.RUNNING)
        last, part = launch.last_attempt(), launch.job.manifest.part
        if last and part and part.index not in last.done() and not last.interruption():
            platform = launch.job.platform
            last.write("interruption", verdict.interruption("lost", platform, platform.target))
        return Report(State.PENDING)


def _after_loss(launch: Launch, end: End) -> Report:
    if not launch.latest_attempts() and not launch.log_text():
        message = f"{processes.host()} went down, or the job was killed, while it waited there."
        end = verdict.ending(Failure("lost", message, host=processes.host()))
    if last := launch.last_attempt():
        end = last.conclude(end)
    if final := attempts.broken_chain(launch) or final_end(launch, end):
        return Report.of(final)
    return Report(State.PENDING, "Its host was lost. A caller starts it again.", stalled=True)
