"""Mirroring the jobs that were submitted on an SSH target, so that commands here find them."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from ...spec.errors import DdpwError
from ...spec.platform import Platform
from ...store import allocations, records
from ...store.home import Home, remove
from ...store.schema import Away, Handle, Manifest, Place, Submission
from ...targets.remote.places import session_of
from ..config.settings import Config
from ..placement import survey


def adopt(target: str, most: int | None) -> None:
    """Make a mirror of each of the target's `most` newest jobs that has none."""
    configured = Config.load()
    platform, site = configured.apply(Platform(target=target))
    if not site.host:
        raise DdpwError(f"{target!r} is not behind SSH, so its jobs are listed without --target.")
    place, home = survey.place_of(platform, site), configured.home
    known = records.names_in(home.path / "jobs")
    found = session_of(place).ask("submitted_here", root=site.job_root, most=most, known=known)
    for described in reversed(found):
        _mirror(home, place, described)


def _mirror(home: Home, place: Place, described: dict[str, Any]) -> None:
    far = records.decode(described["manifest"], Manifest)
    fields = far.platform | {"target": place.target}
    site = dataclasses.replace(far.site, host=place.site.host, job_root=place.site.job_root)
    site = dataclasses.replace(site, kind=described["kind"], transport=place.site.transport)
    # The code stays where it is, and a retry runs it from there.
    code = dataclasses.replace(far.code, snapshot=None, git_folder=None)
    manifest = dataclasses.replace(
        far, platform=fields | {"after": []}, site=site, code=code, parents=[], away=Away([])
    )
    job = home.new_job(far.id, listed_in=home)
    try:
        job.settle_in([dataclasses.replace(place, platform=fields, site=site)])
        if far.sweep:
            (job.path / "parameters.jsonl").write_text(described["parameters"], encoding="utf-8")
        records.write_once(job.record, manifest, durable=True)
        os.utime(job.record, (far.created, far.created))  # Listings go by this date.
        for launch in described["launches"]:
            record = records.decode(launch["submission"], Submission)
            record = dataclasses.replace(record, attached=False, manifest=None)
            handle = Handle(launch["slurm_id"], launch["cluster"])
            job.add_launch(launch["number"], record).adopt(handle)
    except BaseException:
        remove(job.path)
        raise
    if far.terms and described["is_open"]:
        allocations.name(home, job)
