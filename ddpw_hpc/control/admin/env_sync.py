"""`ddpw env sync`: building the project's environment on a target, and recording it."""

from __future__ import annotations

import sys

from ...spec.errors import DdpwError
from ...spec.messages import say
from ...spec.platform import Platform
from ...store import records
from ...store.home import store_for
from ...targets import environments
from ..config import requirements, synced_envs
from ..config.settings import Config
from ..placement import target_probes


def sync(configured: Config, target: str) -> str:
    """Build this project's environment on a target, and return its interpreter."""
    project = synced_envs.project_of(configured.cwd)
    platform, site = configured.apply(Platform(target=target), synced=False)
    if configured.is_cloud(target):
        raise DdpwError("A rented box is new each time. Give provisioning={'sync_env': True}.")
    recipe = requirements.read(project)
    if far := target_probes.session_for(platform, site):
        python = synced_envs.build_on(far, configured, site.job_root, platform.interpreter)
    else:
        base = platform.interpreter or sys.executable
        python = environments.build(recipe, store_for(site), base, say)
    configured.home.area("synced")
    path = synced_envs.record_path(configured, target, project)
    records.write(path, synced_envs.Synced(python, recipe.digest))
    return python
