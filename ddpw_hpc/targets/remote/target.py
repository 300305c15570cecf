"""Machines behind SSH as a Target. Each runs the job as its own local target would."""

from __future__ import annotations

import dataclasses
from contextlib import suppress

from ...lifecycle import sweep_ends
from ...machine import processes
from ...spec.errors import DdpwError, UnreachableError
from ...spec.kinds import kind_of
from ...spec.messages import warn
from ...spec.platform import Platform
from ...spec.states import State
from ...store import manifests, records
from ...store.folder import JobFolder, Launch, LaunchExistsError
from ...store.schema import End, Failure, Handle, Manifest, Place, Submission
from ..protocol import Report, Target, never_arrived
from . import delivery, mirrors, multi_host
from .mirrors import Observation
from .places import ask, on_all, on_each, secrets_here


def _spans(launch: Launch) -> bool:
    """Whether the job has a node on each of several plain hosts."""
    on_hosts = any(kind_of(p.target, p.site).locks_devices for p in launch.job.places()[:1])
    return on_hosts and launch.job.platform.n_nodes > 1


class Remote(Target):
    """The target of a job that is away. It forwards each operation to the job's machines."""

    def check(self, platform: Platform) -> None:
        """Do nothing, because placement has checked the job and the far end checks it again."""

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        return wanted or 1

    def start(self, launch: Launch) -> None:
        places = launch.job.places()
        on_all(places, lambda place: delivery.deliver(launch.job, place))
        if end := launch.end():  # It was cancelled on its way.
            with suppress(DdpwError):
                _ask_to_cancel(launch, end)
            return
        outcomes = on_each(places, lambda place: _start(launch, place))
        errors = [outcome for outcome in outcomes if isinstance(outcome, DdpwError)]
        if refusals := [error for error in errors if not isinstance(error, UnreachableError)]:
            if len(places) > 1:
                on_each(places, lambda p: ask(launch.job, p, "withdraw", launch=launch.number))
            raise refusals[0]
        mirrors.forget(launch)
        if errors:
            warn(f"{errors[0]} Job {launch.job.id} may have started; it will be looked for.")
        elif places:
            single = outcomes[0] if isinstance(outcomes[0], dict) and len(places) == 1 else {}
            launch.adopt(Handle(single.get("slurm_id"), single.get("cluster")))
        if _spans(launch) and not errors:
            multi_host.start_attempt(launch)

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        if end := launch.end():
            return Report.of(end)
        observations = mirrors.observations(launch, fresh=fresh)
        reports = [self._attend(launch, observation) for observation in observations]
        if _spans(launch) and all(observation.present for observation in observations):
            return multi_host.poll(launch, observations)
        if len(reports) == 1:
            return reports[0]
        if launch.job.manifest.sweep and (end := sweep_ends.finished(launch)):
            return Report.of(end)
        going = [report for report in reports if not report.end]
        if not going:
            return Report.of(_unfinished(launch, [r.end for r in reports if r.end]))
        state = next(s for s in _TELLING if any(report.state is s for report in going))
        return Report(state, " ".join(dict.fromkeys(r.detail for r in going if r.detail)))

    def _attend(self, launch: Launch, observation: Observation) -> Report:
        """Return one machine's report, after doing what only a caller can do for it.

        That is to start a job that has stalled or never arrived, or to fail one that is missing.
        """
        is_ours = processes.is_this_process(launch.submission.caller)
        if observation.report.stalled or (
            not observation.present and is_ours and not launch.handle()
        ):
            try:
                _start(launch, observation.place)
                mirrors.forget(launch)
            except DdpwError as error:
                if observation.present or isinstance(error, UnreachableError):
                    return Report(State.PENDING, f"It cannot be started again now: {error}")
                return Report.of(End("failed", Failure("start", str(error))))
        elif not observation.present and launch.handle():
            message = f"The job's folder on {observation.place.target} has been removed."
            return Report.of(End("failed", Failure("start", message)))
        elif not observation.present and (end := never_arrived(launch)):
            return Report.of(end)
        return observation.report

    def cancel(self, launch: Launch, end: End) -> bool:
        """Cancel the job on every machine, and return whether it ended as cancelled.

        The far end's record is the one that counts. UnreachableError is raised if a machine cannot
        be reached.
        """
        taken = _ask_to_cancel(launch, end)
        if taken and all(answer is False for answer in taken):
            mirrors.forget(launch)
            return False
        mirrors.look([launch], fresh=False)
        stands = launch.conclude(end)
        if stands.reason == "cancelled" and (not taken or None in taken):
            # The job was still on its way, and its submitter may have missed the end just recorded.
            _ask_to_cancel(launch, end)
        return stands.reason == "cancelled"

    def stop(self, launch: Launch) -> None:
        with suppress(DdpwError):
            self.cancel(launch, launch.end() or End("cancelled"))

    def holds(self, launch: Launch) -> bool:
        return any(on_all(launch.job.places(), lambda place: ask(launch.job, place, "holds")))


_TELLING = (State.RUNNING, State.UNKNOWN, State.PENDING)


def catch_up(job: JobFolder) -> None:
    """Add the launches to a mirror that somebody has added on the job's machine itself."""
    places, known = job.places(), job.current().number
    for found in ask(job, places[0], "launches", after=known) if len(places) == 1 else ():
        record = records.decode(found["submission"], Submission)
        record = dataclasses.replace(record, attached=False, manifest=_mirrored(job, record))
        with suppress(LaunchExistsError):
            launch = job.add_launch(found["number"], record)
            launch.adopt(Handle(found["slurm_id"], found["cluster"]))


def _mirrored(job: JobFolder, record: Submission) -> Manifest | None:
    """Return the mirror's manifest for a launch that was added at the far end, if it differs."""
    own, far = job.manifest, record.manifest
    if not far or far.revision == own.revision:
        return None
    platform = manifests.with_fields(own.platform, far.platform, far.changed)
    return dataclasses.replace(own, platform=platform, revision=far.revision, changed=far.changed)


def _ask_to_cancel(launch: Launch, end: End) -> list[bool | None]:
    """Return for each machine whether the launch ends as cancelled, or None if it lacks the job."""
    why = end.failure.message if end.failure else ""
    try:
        return on_all(
            launch.job.places(),
            lambda place: ask(launch.job, place, "cancel", launch=launch.number, why=why),
        )
    except UnreachableError as error:
        raise UnreachableError(f"Job {launch.job.id} may still be running. {error}") from None


def _start(launch: Launch, place: Place) -> object:
    return ask(
        launch.job,
        place,
        "start",
        launch=launch.number,
        first_attempt=launch.submission.first_attempt,
        secrets=secrets_here(launch.job, place),
        revised=delivery.revision_for(launch.job, place),
    )


def _unfinished(launch: Launch, ends: list[End]) -> End:
    """Return the end of a job whose hosts have all ended, although one has left work undone."""
    worst = max(
        ends, key=lambda end: (bool(end.failure and end.failure.kind != "trials"), end.time)
    )
    if launch.job.manifest.sweep:
        note = f"`ddpw retry {launch.job.id}` runs the trials that remain."
        return dataclasses.replace(worst, note=note)
    return worst
