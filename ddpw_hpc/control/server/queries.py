"""What a caller elsewhere asks about this machine, as opposed to about a job."""

from __future__ import annotations

import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from ...spec.messages import say
from ...spec.platform import Platform
from ...spec.site import HOST, SLURM
from ...store import records
from ...store.schema import Manifest
from ...targets import probe
from . import login_environment
from .uploads import with_templates


def _imagined(manifest: dict[str, Any]) -> Manifest:
    login_environment.has_slurm()
    record = records.decode(manifest, Manifest)
    login_environment.store(record.site.job_root)
    return dataclasses.replace(record, cwd=os.path.expanduser("~"), python=sys.executable)


class Inquiries:
    def nothing(self) -> None:
        """Shows that the way here is open."""

    def probe(self, kind: str | None, platform: dict[str, Any], software: bool) -> Any:
        """With no `kind`, it is found out."""
        found = SLURM if kind != HOST and login_environment.has_slurm() else HOST
        return probe.take(kind or found, Platform(**platform), software=software).to_json()

    def offers(self, manifest: dict[str, Any]) -> list[dict[str, Any]]:
        from ...targets.slurm import preview

        return preview.offers(_imagined(manifest))

    def script(self, manifest: dict[str, Any], templates: dict[str, str]) -> str:
        from ...targets.slurm import preview

        with tempfile.TemporaryDirectory() as folder:
            platform = with_templates(manifest["platform"], templates, Path(folder))
            return preview.script(_imagined(manifest | {"platform": platform}))

    def slurm_checks(self) -> list[dict[str, str]]:
        from ..admin.doctor import slurm_checks

        login_environment.has_slurm()
        return [dataclasses.asdict(check) for check in slurm_checks()]

    def build_environment(
        self, recipe: dict[str, Any], root: str | None, python: str | None
    ) -> str:
        from ...targets import environments

        base = os.path.expanduser(python or sys.executable)
        return environments.build(
            environments.Recipe(**recipe), login_environment.store(root), base, say
        )
