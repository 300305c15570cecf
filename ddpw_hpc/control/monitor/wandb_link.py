"""The link to a job's Weights & Biases run, or the command that uploads an offline run."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from ...store.folder import JobFolder


def describe(job: JobFolder) -> dict[str, Any] | None:
    """Return the project, id, group, link and sync command of a job's run, or None if untracked."""
    options = next((p.platform.get("tracking") for p in job.places()), job.platform.tracking)
    if not isinstance(options, dict):
        return None
    is_offline, is_sweep = options.get("mode") == "offline", bool(job.manifest.sweep)
    return {
        "project": options.get("project"),
        "run_id": None if is_sweep else job.id,
        "group": options.get("group", job.id if is_sweep else None),
        "url": None if is_offline else _url(job, options),
        "sync": _sync_command(job) if is_offline else None,
    }


def _url(job: JobFolder, options: dict[str, Any]) -> str | None:
    if "entity" not in options:
        # Only the server knows the default entity, so find the link that the SDK has logged.
        for attempt in job.attempts():
            with suppress(OSError), open(attempt.log(0), errors="replace") as log:
                if link := re.search(rf"https?://[!-~]+/runs/{job.id}\b", log.read(1 << 18)):
                    return link[0]
        return None
    site = options.get("base_url", "https://api.wandb.ai").replace("://api.", "://")
    page = ("groups", options.get("group", job.id)) if job.manifest.sweep else ("runs", job.id)
    parts = (options["entity"], options.get("project", "uncategorized"), *page)
    return "/".join([site, *(quote(part, safe="") for part in parts)])


def _sync_command(job: JobFolder) -> str:
    stages = "trials/*/*" if job.manifest.sweep else "launch-*/attempt-*"
    fetch = f"ddpw fetch {job.id} && " if job.manifest.away else ""
    return f"{fetch}wandb sync {shlex.quote(str(job.path))}/{stages}/output/wandb/offline-run-*"


def line(job: JobFolder) -> str | None:
    if (run := describe(job)) is None:
        return None
    if run["sync"]:
        return f"Weights & Biases: offline. Upload it with: {run['sync']}"
    which = f"run {run['run_id']}" if run["run_id"] else f"group {run['group']}"
    unlinked = f"{which} of project {run['project']}. With an `entity`, this is a link."
    return f"Weights & Biases: {run['url'] or unlinked}"
