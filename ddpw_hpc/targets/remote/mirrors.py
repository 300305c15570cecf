"""Keeping mirrors up to date: one round trip to each machine, for any number of jobs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...spec.errors import DdpwError
from ...spec.states import State
from ...store import mirror, records
from ...store.changes import CHECKPOINTS, GROWING, LOGS, OUTPUTS
from ...store.file_choice import EVERY_FILE
from ...store.folder import JobFolder, Launch
from ...store.schema import End, Place
from ...transport.session import Session, side_by_side
from ..protocol import Report
from .places import reference, session_of
from .transfer import Transfer

_LEAST_INTERVAL = 0.2


@dataclass(frozen=True)
class Observation:
    """What one machine said of a job."""

    place: Place
    report: Report
    error: DdpwError | None = None
    present: bool = True
    """Whether the machine has this launch."""
    settled: bool = False
    """Whether its files there will change no more."""


@dataclass
class _Watch:
    """What this process remembers of one launch between two looks."""

    observations: list[Observation] = field(default_factory=list)
    kinds: frozenset[str] = frozenset()
    """The kinds of files that the last finished look fetched."""
    stale_at: float = 0
    unread: bool = False
    following: bool = False


_watches: defaultdict[Path, _Watch] = defaultdict(_Watch)


def forget(launch: Launch) -> None:
    """Mark the last observations as out of date. Call this after acting on a job."""
    watch = _watches[launch.path]
    watch.stale_at, watch.unread = 0, False


def observations(launch: Launch, *, fresh: bool) -> list[Observation]:
    """Return what each machine says of a launch, asking again if the last look is stale."""
    watch = _watches[launch.path]
    if not watch.unread and time.monotonic() >= watch.stale_at:
        look([launch], fresh=fresh)
    watch.unread = False
    return watch.observations


def look_ahead(jobs: Iterable[JobFolder], *, fresh: bool) -> None:
    """Look at all these jobs at once, so that the polls that follow need no round trip."""
    launches = [job.current() for job in jobs]
    due = [one for one in launches if not one.end() and not _watches[one.path].unread]
    look([one for one in due if time.monotonic() >= _watches[one.path].stale_at], fresh=fresh)
    for launch in due:
        _watches[launch.path].unread = True


def last_observations(launch: Launch) -> list[Observation]:
    return _watches[launch.path].observations


def look(
    launches: list[Launch],
    *,
    fresh: bool,
    kinds: Iterable[str] = (),
    again: bool = False,
    transfer: Transfer | None = None,
) -> dict[Path, list[Observation]]:
    """Update the mirrors of these launches, and return the observations by launch folder.

    They are returned before the locks are released, because another thread's look may fetch other
    kinds of files than this one. With `again`, the far end compares the mirror's files anew, and
    does not trust its file system's cache.
    """
    with ExitStack() as stack:  # So that an older record cannot overtake a newer one.
        for path in sorted({launch.job.path for launch in launches}):
            stack.enter_context(mirror.locked(path, "mirror"))
        if transfer:
            stack.callback(transfer.finish)
        _look(launches, fresh, kinds, again, transfer)
        return {launch.path: last_observations(launch) for launch in launches}


def _look(
    launches: list[Launch],
    fresh: bool,
    kinds: Iterable[str],
    again: bool,
    transfer: Transfer | None,
) -> None:
    asked: defaultdict[Session, list[tuple[Launch, Place]]] = defaultdict(list)
    seen: defaultdict[Path, list[Observation]] = defaultdict(list)
    wanted = {
        one.path: frozenset([*kinds, *[LOGS] * _watches[one.path].following]) for one in launches
    }
    for launch in launches:
        for place in launch.job.places():
            if retired := launch.retired(place):
                seen[launch.path].append(Observation(place, Report.of(retired.end), settled=True))
            else:
                asked[session_of(place)].append((launch, place))
    start = time.monotonic()
    replies = side_by_side(
        partial(s.insist, partial(_ask, s, parts, wanted, fresh, again, transfer))
        for s, parts in asked.items()
    )
    for parts, reply in zip(asked.values(), replies, strict=True):
        for index, (launch, place) in enumerate(parts):
            answer = reply if isinstance(reply, DdpwError) else reply[index]
            seen[launch.path].append(_observation(place, answer))
    took = time.monotonic() - start
    for launch in launches:
        watch = _watches[launch.path]
        watch.observations = sorted(
            seen[launch.path], key=lambda s: s.place.part.index if s.place.part else 0
        )
        is_partial = transfer and transfer.choice != EVERY_FILE
        watch.kinds = wanted[launch.path] - ({OUTPUTS, CHECKPOINTS} if is_partial else set())
        watch.stale_at = time.monotonic() + min(max(_LEAST_INTERVAL, took), 2)
        if watch.observations and all(observation.settled for observation in watch.observations):
            for kind in watch.kinds:
                records.mark(launch.path / _whole(kind))


def _ask(
    session: Session,
    parts: list[tuple[Launch, Place]],
    wanted: dict[Path, frozenset[str]],
    fresh: bool,
    again: bool,
    transfer: Transfer | None,
) -> list[Any]:
    questions, choice = [], transfer and [transfer.choice.include, transfer.choice.exclude]
    for launch, place in parts:
        job = reference(launch.job, place)
        is_new = job["name"] not in session.notes
        known = mirror.known(launch.job) if is_new or again else None
        kinds = sorted(wanted[launch.path])
        question = {"job": job, "launch": launch.number, "kinds": kinds, "known": known}
        # A rented box mounts nothing, and must not be paid for while we wait for its files.
        is_rented = launch.job.kind.rented
        was_there = not is_rented and "handle.json" in launch.names()
        questions.append(
            question | {"was_there": was_there, "is_rented": is_rented, "choice": choice}
        )

    def receive(head: dict[str, Any], data: bytes) -> None:
        machine = session, head["job"]
        if transfer and "backlog" in head:
            return transfer.expect(machine, head["backlog"])
        mirror.write(parts[head["job"]][0].job, head, data)
        return transfer.add(machine, len(data)) if transfer else None

    answers: list[Any] = session.call(
        "look", (), receive, questions=questions, fresh=fresh, again=again
    )
    for (launch, place), answer in zip(parts, answers, strict=True):
        if answer and "error" not in answer:
            session.notes[reference(launch.job, place)["name"]] = True
    return answers


def _observation(place: Place, answer: dict[str, Any] | DdpwError | None) -> Observation:
    if answer is None:
        return Observation(place, Report(State.PENDING, "It is being submitted."), present=False)
    if isinstance(answer, DdpwError) or "error" in answer:
        error = answer if isinstance(answer, DdpwError) else DdpwError(answer["error"])
        return Observation(place, Report(State.UNKNOWN, str(error)), error)
    end = answer["end"] and records.decode(answer["end"], End)
    report = Report(State(answer["state"]), answer["detail"], end, answer["stalled"])
    return Observation(place, report, settled=answer["settled"])


def follow(launch: Launch) -> None:
    """Make every later look at this launch fetch its logs too."""
    _watches[launch.path].following = True


def _whole(kind: str) -> str:
    """Return the name of the marker which says that the mirror has all files of a kind."""
    return f".has-{kind}"


def has_all(launch: Launch, kind: str) -> bool:
    return _whole(kind) in launch.names()


def bring(
    launch: Launch, kind: str, *, again: bool = False, transfer: Transfer | None = None
) -> DdpwError | None:
    """Update the mirror's files of one kind. Return None, or the error that prevents it.

    With `again`, the far end is asked even if the mirror seemed to have them all.
    """
    for place in launch.job.places():
        if (retired := launch.retired(place)) and kind in retired.lost:
            return DdpwError(f"{retired.why} What had arrived is in {launch.job.path}.")
    if not again and has_all(launch, kind):
        return None
    with mirror.locked(launch.job.path, "mirror"):  # So that all three are from the same look.
        watch = _watches[launch.path]
        seen, is_recent = (
            watch.observations,
            kind in watch.kinds and time.monotonic() < watch.stale_at,
        )
    if again or kind not in GROWING or not is_recent:
        seen = look([launch], fresh=False, kinds=[kind], again=again, transfer=transfer)[
            launch.path
        ]
    for observation in seen:
        if not observation.present and launch.handle():
            return DdpwError(f"The job's folder on {observation.place.target} has been removed.")
    return next((observation.error for observation in seen if observation.error), None)
