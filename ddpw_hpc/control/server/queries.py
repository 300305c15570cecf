"""What a caller elsewhere asks about this machine, as opposed to about a job."""

from __future__ import annotations

import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from ...spec.kinds import KINDS
from ...spec.messages import say
from ...spec.platform import Platform
from ...spec.site import HOST, REMOTE, SLURM, Site
from ...store import records
from ...store.schema import Manifest
from ...targets import batch_target, target_named
from ...targets.protocol import BatchTarget
from . import login_environment
from .uploads import with_templates


def _scheduler_for(manifest: dict[str, Any]) -> tuple[BatchTarget, Manifest]:
    """Return the target of a dry run's job, and its manifest with this machine's paths."""
    login_environment.has_slurm()
    record = records.decode(manifest, Manifest)
    login_environment.store(record.site.job_root)
    record = dataclasses.replace(record, cwd=os.path.expanduser("~"), python=sys.executable)
    return batch_target(Platform(**record.platform).target, record.site), record


class Queries:
    """The requests about this machine that the far end answers, one for each public method."""

    def nothing(self) -> None:
        """Do nothing, which shows the caller that it can reach this machine."""

    def probe(self, kind: str | None, platform: dict[str, Any], software: bool) -> Any:
        """Probe this machine as a target. Without a `kind`, it is a cluster if it has Slurm."""
        may_be_cluster = kind is None or KINDS[kind].batch
        found = SLURM if may_be_cluster and login_environment.has_slurm() else HOST
        target = target_named(REMOTE, Site(kind=kind or found))
        return target.probe(Platform(**platform), software=software).to_json()

    def plan(self, manifest: dict[str, Any]) -> list[dict[str, Any]]:
        target, record = _scheduler_for(manifest)
        return target.plan(record)

    def script(self, manifest: dict[str, Any], templates: dict[str, str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            platform = with_templates(manifest["platform"], templates, Path(folder))
            target, record = _scheduler_for(manifest | {"platform": platform})
            return target.script(record)

    def diagnose(self, kind: str) -> list[dict[str, str]]:
        login_environment.has_slurm()
        checks = batch_target(REMOTE, Site(kind=kind)).diagnose()
        return [dataclasses.asdict(check) for check in checks]

    def build_environment(
        self, recipe: dict[str, Any], root: str | None, python: str | None
    ) -> str:
        from ...targets import environments

        base = os.path.expanduser(python or sys.executable)
        return environments.build(
            environments.Recipe(**recipe), login_environment.store(root), base, say
        )
