"""Adding trials to a sweep, whether it runs or has ended."""

from __future__ import annotations

import dataclasses
import math
import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from ...machine.signals import pause_after
from ...node.payload import python_version
from ...node.rank.placeholders import is_certain, placeholders
from ...spec.errors import DdpwError, did_you_mean
from ...spec.messages import plural
from ...store import growth, trials
from ...store.folder import JobFolder, Launch, LaunchExistsError
from ...store.growth import Addition
from ...store.home import remove
from ...store.schema import Growth, Manifest, SweepPlan
from ...store.trials import Packed
from ...targets import target_of
from ...targets.protocol import DirectTarget, least_lanes
from ..bundle import stored_task
from ..bundle.pickler import TaskPickler
from ..bundle.sweep_spec import Call, SweepSpec, bounded, packed, rows_of
from ..monitor import status
from . import relaunch, submission

_PATIENCE = 120.0


@dataclass(frozen=True)
class Extension:
    """A request for more trials."""

    new: list[Packed]
    token: str
    """A random name, by which a request that is repeated over a broken connection is known."""
    defaults: dict[str, Any] | None = None
    """If trials that the sweep already has are to be passed over: the parameters' defaults."""


def plan_of(job: JobFolder) -> SweepPlan:
    """Return the plan of a sweep that can take more trials, or raise an error that says why not."""
    if not (plan := job.manifest.sweep):
        raise DdpwError(f"{job.id} is a single job, and only a sweep can be extended.")
    if plan.made_by:
        why = f"{plan.made_by} has made its trials"
    elif job.kind.rented:
        why = "it runs on rented boxes, which were ordered for the trials that it has"
    elif job.manifest.part or any(place.part for place in job.places()):
        why = "its trials are divided among several hosts"
    elif job.manifest.away and not job.places():
        why = "it has no target yet"
    else:
        return plan
    raise DdpwError(f"Sweep {job.id} cannot be extended, because {why}. Submit another sweep.")


def needed_placeholders(job: JobFolder) -> frozenset[str]:
    """Return the placeholders of a swept command to which each trial has to give a value."""
    first = next(iter(trials.read_parameters(job)), {})
    return frozenset(n for n in placeholders(job.manifest.argv) if is_certain(n) or n in first)


def calls_for(job: JobFolder, items: Any) -> list[Call]:
    """Return the arguments of a trial for each item, or raise if the task cannot take one."""
    signature = plan_of(job).signature
    if not is_function(job):
        needed = needed_placeholders(job)
        return [((), _texts(job, item, needed)) for item in bounded(items)]
    rows = rows_of(items)
    for count in {*map(len, rows)} if signature else ():
        assert signature
        names, call = signature.positional, f"The task of sweep {job.id}"
        if count > len(names) and not signature.takes_more:
            raise DdpwError(f"{call} takes {plural(len(names), 'argument')}, not {count}.")
        if missing := [name for name in signature.required if name not in names[:count]]:
            raise DdpwError(f"{call} needs {missing[0]}, and an item has no value for it.")
    return [(row, {}) for row in rows]


def is_function(job: JobFolder) -> bool:
    return job.manifest.kind in ("remote", "wrapper")


def _texts(job: JobFolder, item: object, needed: frozenset[str]) -> dict[str, str]:
    known = placeholders(job.manifest.argv)
    if not isinstance(item, dict) or needed - item.keys():
        raise DdpwError(
            f"Sweep {job.id} runs a command, so each item must be a dict with a value for "
            f"{', '.join(sorted(needed))}, not {item!r}."
        )
    for name in (name for name in item if name not in known):
        raise DdpwError(f"The command has no placeholder {name!r}.{did_you_mean(str(name), known)}")
    return {name: str(value) for name, value in item.items()}


def extend(
    job: JobFolder,
    calls: list[Call],
    defaults: dict[str, Any] | None = None,
    *,
    attached: bool = False,
) -> range:
    """Add a trial for each call, and return their indices. `defaults` is as in Extension."""
    plan, code = plan_of(job), job.manifest.code
    # A node knows the names of the sweep's own script, and of no other.
    pickler = TaskPickler(print)
    if not stored_task.is_its_script(code, pickler.script.file):
        pickler = TaskPickler(print, may_name_script=False)
    new = list(packed(SweepSpec(calls), plan.signature, pickler))
    if pickler.has_bytecode and code.python not in (None, python_version()):
        raise DdpwError(
            f"These arguments hold code for Python {python_version()}, and sweep {job.id} runs in "
            f"{code.python}. Extend it from that version."
        )
    request = Extension(new, os.urandom(8).hex(), defaults)
    return _ask_far_end(job, request) if job.manifest.away else add(job, request, attached=attached)


def _ask_far_end(job: JobFolder, request: Extension) -> range:
    from ...targets.remote import mirrors, places
    from ...targets.remote.target import catch_up

    (place,) = job.places()
    session = places.session_of(place)
    ask = partial(
        session.call,
        "extend",
        request.new,
        job=places.reference(job, place),
        token=request.token,
        defaults=request.defaults,
        secrets=places.secrets_here(job, place),
    )
    added = range(*session.insist(ask))
    catch_up(job)
    mirrors.look([job.current()], fresh=False)
    return added


def add(job: JobFolder, request: Extension, *, attached: bool = False) -> range:
    """Carry out a request on the machine that has the sweep's own folder."""
    start = time.monotonic()
    while True:
        launch = status.every_launch(job)[-1]
        latest = growth.last(launch)
        for earlier in growth.every_addition(job):
            if earlier.record.token == request.token:
                return earlier.trials
        has_ended = bool(status.of_launch(launch).end)
        first = growth.seal(launch) if has_ended else growth.count(launch, latest)
        if not (new := _unknown(job, request)):
            return range(first, first)
        bounded(range(first + len(new)))
        record = Growth(first, first + len(new), token=request.token)
        if has_ended:
            added = _in_new_launch(launch, record, new, attached)
        else:  # A launch that its target has yet to take may still be removed.
            is_open = launch.handle() and (not latest or latest.trials)
            added = _in_running_launch(launch, latest, record, new) if is_open else None
        if added:
            return added.trials
        if (waited := time.monotonic() - start) > _PATIENCE:
            raise DdpwError(
                f"No trial was added, because sweep {job.id} is still being submitted or closed."
            )
        time.sleep(pause_after(waited))


def _unknown(job: JobFolder, request: Extension) -> list[Packed]:
    """Return the request's trials, without those that are to be passed over."""
    if (defaults := request.defaults) is None:
        return request.new

    def key(labels: dict[str, Any]) -> frozenset[tuple[str, bool, Any]]:
        # 1 and 1.0 are the same value, but True is another.
        return frozenset((n, isinstance(v, bool), v) for n, v in (defaults | labels).items())

    def is_shortened(labels: dict[str, Any]) -> bool:
        return any(isinstance(v, str) and ("..." in v or len(v) >= 1000) for v in labels.values())

    known: dict[object, list[int]] = {}
    for index, labels in enumerate(trials.read_parameters(job)):
        known.setdefault(key(labels), []).append(index)
    return [
        (labels, data)
        for labels, data in request.new
        if not any(
            not is_shortened(labels) or trials.read_arguments(job, index) == data
            for index in known.get(key(labels), ())
        )
    ]


def _can_grow(manifest: Manifest) -> bool:
    """Whether the copy of ddpw_hpc that runs a sweep is new enough to look for added trials."""
    return Path(manifest.runtime, "ddpw_hpc", "store", "growth.py").exists()


def _in_running_launch(
    launch: Launch, latest: Addition | None, record: Growth, new: list[Packed]
) -> Addition | None:
    """Give the trials to a launch, with as many more workers as its parallelism has room for."""
    job = launch.job
    if not _can_grow(launch.manifest):
        raise DdpwError(
            f"Sweep {job.id} runs an older release of ddpw_hpc, which would not see new trials. "
            "Extend it once it has ended."
        )
    asked = growth.workers_asked(launch)
    room = plan_of(job).parallelism - asked + sum(bool(one.end()) for one in launch.workers())
    workers = max(min(room, math.ceil(len(new) / least_lanes(job))), 0)
    record = dataclasses.replace(record, first_worker=asked, workers=workers)
    added = growth.append(launch, latest, record, partial(trials.write_arguments, trials=new))
    if added and workers:
        cast(DirectTarget, target_of(job)).reinforce(launch, added)
    return added


def _in_new_launch(
    last: Launch, record: Growth, new: list[Packed], attached: bool
) -> Addition | None:
    """Start a launch for only these trials, or return None if another caller has added one."""
    job, revised = last.job, None
    if not _can_grow(last.manifest):  # A revision gets today's runtime.
        revised = dataclasses.replace(last.manifest, revision=os.urandom(4).hex())
    with relaunch.following(last, revised) as ready:
        try:
            launch = submission.add_launch(
                job,
                last.number + 1,
                attached=attached and not job.kind.queued,
                revised=ready,
                first_trial=record.first,
            )
        except LaunchExistsError:
            return None
        try:
            added = growth.append(launch, None, record, partial(trials.write_arguments, trials=new))
        except BaseException:
            remove(launch.path)
            raise
        submission.begin(launch)
        return added
