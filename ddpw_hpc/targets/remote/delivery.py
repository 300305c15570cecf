"""Sending a job to a machine. Of its project, only what that machine lacks travels."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...lifecycle import attempts
from ...node.common.project_imports import is_installed
from ...spec.errors import DdpwError, StoreError, UnschedulableError
from ...spec.messages import say
from ...store import records, snapshots
from ...store.folder import JOURNAL, JobFolder
from ...store.home import Home
from ...store.schema import Code, Manifest, Place, SweepPlan
from ...transport.wire import Message
from .. import scripts
from .places import reference, secrets_here, session_of

_OWN_FILES = ("payload.pkl", "parameters.jsonl", "arguments.pkl", "arguments.index")
_CHUNK = 1 << 18
_MOST_DELIVERIES = 3


def _travelling(code: Code, cwd: str) -> Code:
    """Return `code` as the far end needs it, with its paths resolved to lie within the project.

    The far end cannot resolve this machine's links, and has nothing from outside the project.
    """
    root = Path(code.root or "/nowhere")

    def within(path: str) -> str | None:
        real = Path(os.path.realpath(path))
        forms = (form for form in (Path(path), real) if form.is_relative_to(root))
        return None if is_installed(path) else next(map(str, forms), None)

    start = within(cwd) if code.snapshot else None
    return dataclasses.replace(
        code,
        own_copy=bool(code.snapshot),
        start_in=os.path.relpath(start, root) if start and not code.start_in else code.start_in,
        sys_path=[path for path in map(within, code.sys_path) if path],
        main_file=code.main_file and (within(code.main_file) or code.main_file),
        module_files={n: p for n, path in code.module_files.items() if (p := within(path))},
        left_out=[],
    )


def _parents(job: JobFolder, place: Place) -> list[dict[str, Any]]:
    found = []
    for parent in attempts.parents(job.current()):
        if parent.launches() and not parent.current().end():
            theirs = parent.places()
            if place.part or [(p.address, p.part) for p in theirs] != [(place.address, None)]:
                reason = (
                    f"after names job {parent.id}, which has not ended and does not run there "
                    "alone. Wait for it first."
                )
                raise UnschedulableError({place.target: reason})
            found.append(reference(parent, theirs[0]))
    return found


def manifest_for(job: JobFolder, place: Place) -> Manifest:
    """Return the manifest to send to a place. The far end fills in its own paths."""
    own, platform = job.manifest, dict(place.platform)
    if sent := secrets_here(job, place):
        platform["secrets"] = platform["secrets"] | {name: f"env://{name}" for name in sent}
    return dataclasses.replace(
        own,
        platform=platform,
        code=_travelling(own.code, own.cwd),
        site=dataclasses.replace(place.site, host=None),
        sweep=own.sweep and _share_of(own.sweep, place),
        away=None,
        part=place.part,
        is_delivered=True,
    )


def _share_of(plan: SweepPlan, place: Place) -> SweepPlan:
    """Return a sweep's plan for one place, which gets its workers' part of the trials at once."""
    at_once = plan.at_once and plan.at_once * place.parallelism // (plan.parallelism or 1)
    return dataclasses.replace(plan, parallelism=place.parallelism, at_once=at_once)


def _listing(job: JobFolder) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files and the links of the job's snapshot that travel."""
    snapshot = job.manifest.code.snapshot
    listing = snapshots.listing_of(Path(snapshot)) if snapshot else ({}, {})
    if listing is None:
        raise StoreError(f"Job {job.id} needs its snapshot {snapshot}, which is gone.")
    return listing[0], {name: to for name, to in listing[1].items() if not os.path.isabs(to)}


def revision_for(job: JobFolder, place: Place) -> dict[str, Any] | None:
    """Return the manifest to send with a launch, or None if no retry has changed the job.

    It gives the snapshot by the name that this has at the far end.
    """
    if not job.manifest.revision:
        return None
    manifest = manifest_for(job, place)
    name = manifest.code.snapshot and snapshots.name_of(*_listing(job))
    code = dataclasses.replace(manifest.code, snapshot=name)
    return dataclasses.asdict(dataclasses.replace(manifest, code=code))


def templates(name: str | None, cwd: str) -> dict[str, str]:
    """Return the user's template, followed by those beside it that it may extend, by file name."""
    if not name or name in scripts.shipped():
        return {}
    path = Path(cwd, os.path.expanduser(name))
    if not path.is_file():
        return {}  # It may be on the cluster.
    files = dict.fromkeys([path, *sorted(path.parent.glob("*.j2"))])
    return {file.name: file.read_text(encoding="utf-8-sig") for file in files}


def deliver(job: JobFolder, place: Place) -> None:
    """Send a job to a place, normally in two round trips.

    A delivery that was cut off continues with the files that had not arrived.
    """
    session, code = session_of(place), job.manifest.code
    files, links = _listing(job)
    memory = _Memory(job, place)
    common = {
        "job": reference(job, place),
        "manifest": dataclasses.asdict(manifest_for(job, place)),
        "parents": _parents(job, place),
        "templates": templates(place.platform.get("template"), job.manifest.cwd),
        "links": links,
    }

    def attempt() -> str | None:
        base, before = memory.recall()
        changed = {name: files.get(name) for name, _ in files.items() ^ before.items()}
        reply = session.call("offer", base=base, changed=changed, **common)
        if reply == "no base":
            reply = session.call("offer", base=None, changed=files, **common)
        if reply == "there":
            return None
        name: str | None = session.call("deliver", _contents(job, files, set(reply)))
        return name

    names = (session.insist(attempt) for _ in range(_MOST_DELIVERIES))
    if (name := next((name for name in names if name != "again"), "again")) == "again":
        raise StoreError(
            f"The files of job {job.id} were deleted on {place.target} {_MOST_DELIVERIES} times "
            "while it was being sent. Wait until `ddpw clean` has finished there, and submit again."
        )
    if name:
        memory.note(name, files)
        if code.left_out and memory.is_news(code.left_out):
            say(
                f"these stay behind, and {place.target} will not have them: "
                f"{', '.join(code.left_out)}. To send one, name it in `include`, as in --set "
                "include=PATH. Secrets go in `secrets`, and .git and what lies outside the "
                "project never travel. `ddpw script --files` gives the reasons."
            )


def _contents(job: JobFolder, files: dict[str, str], missing: set[str]) -> Iterator[Message]:
    for digest, name in {d: name for name, d in files.items() if d in missing}.items():
        try:
            yield ["object", digest], Path(job.manifest.code.snapshot or "", name).read_bytes()
        except OSError as error:
            raise DdpwError(f"Cannot read {name} in the job's snapshot: {error}.") from None
    for name in [*set(_OWN_FILES) & set(job.names()), *_earlier_work(job)]:
        with open(job.path / name, "rb") as file:
            yield ["file", name], file.read(_CHUNK)
            while data := file.read(_CHUNK):
                yield ["file", name], data


def _earlier_work(job: JobFolder) -> Iterator[str]:
    """Yield the names of a rented job's checkpoints and trial records.

    A retry on a new box continues from these files, which were fetched from the old one.
    """
    found = (
        (
            *job.checkpoints.rglob("*"),
            *job.path.glob("trials/*/*.json"),
            *job.path.glob("trials/*/*/search.json"),
            job.path / JOURNAL,
        )
        if job.kind.rented
        else ()
    )
    return (str(path.relative_to(job.path)) for path in found if path.is_file())


class _Memory:
    """The listing that was last sent, so that the next can be sent as a difference."""

    def __init__(self, job: JobFolder, place: Place) -> None:
        key = repr((place.address, place.site.job_root, job.manifest.code.root))
        area = Home(job.path.parent.parent).area("sent")
        self._path = area / hashlib.sha256(key.encode()).hexdigest()[:16]

    def recall(self) -> tuple[str | None, dict[str, str]]:
        with suppress(OSError, ValueError):
            name, files = json.loads(self._path.read_bytes())
            return name, files
        return None, {}

    def note(self, name: str, files: dict[str, str]) -> None:
        with records.replacing(self._path) as file:
            file.write(json.dumps([name, files]).encode())

    def is_news(self, left_out: list[str]) -> bool:
        """Whether other files stay behind than the last time, which are remembered from now on."""
        path, text = self._path.with_suffix(".left"), json.dumps(left_out).encode()
        with suppress(OSError):
            if path.read_bytes() == text:
                return False
        records.write_with(path, lambda file: file.write(text))
        return True
