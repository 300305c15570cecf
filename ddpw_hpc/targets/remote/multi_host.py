"""The caller's part in a job that spans plain hosts: it starts each attempt, and judges it."""

from __future__ import annotations

import dataclasses
import os
import time
from pathlib import Path

from ...lifecycle import attempts, verdict
from ...spec.errors import DdpwError
from ...spec.states import State
from ...store import mirror
from ...store.folder import Launch
from .. import host
from ..protocol import Report
from . import mirrors
from .mirrors import Observation
from .places import ask, on_each, reference, secrets_here, session_of

_BETWEEN_TRIES = 1.0
_refusals: dict[Path, tuple[float, str]] = {}


def poll(launch: Launch, observations: list[Observation]) -> Report:
    """Report on the job from its hosts' observations, judging or starting an attempt if due."""
    silent = next((observation.report for observation in observations if observation.error), None)
    if stopped := next(
        (observation.report for observation in observations if observation.report.end), None
    ):
        return stopped
    if any(observation.report.state is State.RUNNING for observation in observations):
        return Report(State.RUNNING, silent.detail if silent else "")
    if last := launch.last_attempt():
        evidence = verdict.gather(launch.job, launch, last)
        is_told = evidence.interruption or any(done.failures for done in evidence.done.values())
        if silent and not is_told and not last.end():  # The silent host has some of the results.
            return silent
        if final := host.final_end(launch, last.end() or last.conclude(verdict.judge(evidence))):
            end = dataclasses.asdict(final)
            reachable = [observation.place for observation in observations if not observation.error]
            on_each(reachable, lambda p: ask(launch.job, p, "close", launch=launch.number, end=end))
            return Report.of(final)
    return silent or start_attempt(launch)


def start_attempt(launch: Launch) -> Report:
    """Start the next attempt on all hosts, or on none if one of them is busy."""
    when, why = _refusals.get(launch.path, (0.0, ""))
    if time.monotonic() >= when:
        with mirror.locked(launch.job.path, "start"):
            try:
                why = _take_all(launch)
            except DdpwError as error:
                why = str(error)
        mirrors.forget(launch)
        _refusals[launch.path] = time.monotonic() + _BETWEEN_TRIES * bool(why), why
    if not why:
        return Report(State.RUNNING)
    return Report(State.PENDING, f"{why} It starts only while a caller waits for it.")


def _take_all(launch: Launch) -> str:
    """Reserve every host and start its node. Return "", or the reason if a host is busy.

    A reservation ends when its connection closes.
    """
    job, places, token = launch.job, launch.job.places(), os.urandom(16).hex()
    orders = {"launch": launch.number, "attempt": attempts.next_number(launch, launch)}
    try:
        for place in places:
            if busy := ask(job, place, "reserve", **orders):
                return f"On {place.target}: {busy}"
        first: list[str] = []
        for place in places:
            first = session_of(place).call(
                "start_node",
                job=reference(job, place),
                hosts=[other.target for other in places],
                first=first,
                token=token,
                secrets=secrets_here(job, place),
                **orders,
            )
        return ""
    finally:
        on_each(places, lambda place: ask(job, place, "release"))
