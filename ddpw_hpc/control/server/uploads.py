"""Receiving a job from its caller: the project's files, stored by content, and then its folder."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...spec.errors import DdpwError, StoreError, UnschedulableError
from ...spec.kinds import kind_of
from ...spec.platform import Platform
from ...store import manifests, mirror, records, runtime, snapshots
from ...store.folder import RUNTIME_ENTRY, JobFolder
from ...store.home import Home, remove
from ...store.schema import Code, Manifest
from ...targets import target_named
from ...targets.host import Host
from ...transport.wire import Message
from ..submit.clean_marker import wait_for_cleans
from ..submit.revisions import with_partition
from . import login_environment


@dataclass(frozen=True)
class _Offer:
    store: Home
    name: str
    manifest: Manifest
    files: dict[str, str]
    links: dict[str, str]
    templates: dict[str, str]


class Uploads:
    """The two requests that bring a job to the far end: `offer`, and then `deliver`."""

    incoming: Iterator[Message]
    """The attachments that came with the current request."""

    def __init__(self) -> None:
        self._offered: _Offer | None = None
        self._runtimes: dict[Home, Path] = {}

    def offer(
        self,
        job: dict[str, Any],
        manifest: dict[str, Any],
        parents: list[dict[str, Any]],
        templates: dict[str, str],
        base: str | None,
        changed: dict[str, str | None],
        links: dict[str, str],
    ) -> str | list[str]:
        """Check a job that the caller offers, and return the digests of the files missing here.

        Return "there" if the job has already arrived, and "no base" if this machine lacks the
        snapshot `base`, against which `changed` lists the differences. Of a job that is here and
        has been refreshed since, only the new snapshot is received.
        """
        store = login_environment.store(job["root"])
        own = store.job(job["name"])
        if "job.json" in own.names() and own.manifest.code_folder == manifest["code_folder"]:
            return "there"
        before = snapshots.listing_of(store.path / "snapshots" / base) if base else ({}, {})
        if before is None:
            return "no base"
        files = {name: digest for name, digest in (before[0] | changed).items() if digest}
        record = dataclasses.replace(
            records.decode(manifest, Manifest),
            cwd=os.path.expanduser("~"),
            python=sys.executable,
            parents=[str(login_environment.folder(parent).path) for parent in parents],
        )
        _check(record)
        self._offered = _Offer(store, job["name"], record, files, links, templates)
        return _lacking(store, files)

    def deliver(self) -> str | None:
        """Receive the last offer's files and write its job folder. Return its snapshot's name.

        Return "again" if a clean has removed files that were here when the job was offered.
        """
        assert self._offered
        offer, store = self._offered, self._offered.store
        if "job.json" in store.job(offer.name).names():
            return self._refresh(offer)
        if store.job(offer.name).path.exists():  # A delivery that was cut off.
            remove(store.job(offer.name).path)
        job = store.new_job(offer.name)
        try:
            wait_for_cleans(job)
            self._receive(store, job.path)
            code = offer.manifest.code
            if code.snapshot:
                try:
                    snapshot = snapshots.publish(store, "snapshots", offer.files, offer.links)
                except StoreError:
                    if not _lacking(store, offer.files):
                        raise
                    remove(job.path)
                    return "again"
                code = _in_snapshot(code, snapshot)
            with records.writing(job.path):
                job.checkpoints.mkdir(exist_ok=True)
                platform = with_templates(offer.manifest.platform, offer.templates, job.path)
            manifest = dataclasses.replace(
                offer.manifest, platform=platform, code=code, runtime=str(self._runtime(store))
            )
            records.write_once(job.path / "job.json", with_partition(manifest), durable=True)
        except BaseException:
            if "job.json" not in job.names():
                remove(job.path)
            raise
        return code.snapshot and Path(code.snapshot).name

    def _refresh(self, offer: _Offer) -> str:
        wait_for_cleans(offer.store.job(offer.name))
        self._receive(offer.store, None)
        if _lacking(offer.store, offer.files):
            return "again"
        return snapshots.publish(offer.store, "snapshots", offer.files, offer.links).name

    def _receive(self, store: Home, folder: Path | None) -> None:
        """Store the snapshot's files, and write the job's own into `folder`, if one is given."""
        objects = store.area("objects")
        with ExitStack() as stack:
            current = None
            for (kind, name), data in self.incoming:
                if kind == "file":
                    if folder is None:
                        continue
                    if name != current:
                        stack.close()
                        current, path = name, mirror.inside(folder, name)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        file = stack.enter_context(records.replacing(path))
                    file.write(data)
                elif snapshots.keep(objects, data, executable=name.endswith("x")) != name:
                    raise DdpwError("A file in the job's snapshot has changed. Submit it again.")

    def _runtime(self, store: Home) -> Path:
        known = self._runtimes.get(store)
        if known is None or not (known / RUNTIME_ENTRY).exists():
            known = self._runtimes[store] = runtime.freeze(store)
        return known


def _lacking(store: Home, files: dict[str, str]) -> list[str]:
    objects = store.area("objects")
    return [digest for digest in set(files.values()) if not snapshots.has(objects, digest)]


def with_templates(
    platform: dict[str, Any], templates: dict[str, str], folder: Path
) -> dict[str, Any]:
    """Write the user's templates under `folder`, and return the Platform pointed at the first."""
    for name, text in templates.items():
        (folder / "templates").mkdir(exist_ok=True)
        (folder / "templates" / name).write_text(text, encoding="utf-8")
    first = next(iter(templates), None)
    return platform | {"template": str(folder / "templates" / first)} if first else platform


def _in_snapshot(code: Code, snapshot: Path) -> Code:
    start = code.start_in if (snapshot / code.start_in).is_dir() else ""
    return dataclasses.replace(code, snapshot=str(snapshot), start_in=start)


def revised(job: JobFolder, sent: dict[str, Any] | None) -> Manifest | None:
    """Check a caller's changes to a job, and return its new manifest, or None if it needs none."""
    own, theirs = job.manifest, sent and records.decode(sent, Manifest)
    if not theirs or theirs.revision == own.revision:
        return None
    code = own.code
    if theirs.code_folder != own.code_folder and theirs.code.snapshot:
        code = _in_snapshot(theirs.code, job.path.parents[1] / "snapshots" / theirs.code.snapshot)
    manifest = dataclasses.replace(
        own,
        platform=manifests.with_fields(theirs.platform, own.platform, ["template"]),
        code=code,
        revision=theirs.revision,
        changed=theirs.changed,
        code_folder=theirs.code_folder,
    )
    _check(manifest)
    return manifest


def _check(manifest: Manifest) -> None:
    """Refuse a job that cannot run on this machine, before anything is uploaded."""
    platform = Platform(**manifest.platform)
    kind = kind_of(platform.target, manifest.site)
    if kind.batch:
        login_environment.has_slurm()
    target_named(platform.target, manifest.site).check(platform)
    if kind.locks_devices and manifest.part and platform.ipc_protocol == "file":
        reason = "ipc_protocol='file' needs a file system that the hosts share. Leave it out."
        raise UnschedulableError({platform.target: reason})
    # A template may start a container, whose Python version is known only inside it.
    if manifest.code.python and not platform.template:
        found = Host().probe(platform, software=True).python
        if found and found.split(".")[:2] != manifest.code.python.split("."):
            reason = (
                f"the task is a closure, a lambda or a notebook's function, which travels as "
                f"bytecode for Python {manifest.code.python}, and the Python there is {found}. "
                "Make it a top-level function in a file with an `if __name__ == '__main__':` "
                "guard, or use the same version."
            )
            raise UnschedulableError({platform.target: reason})
