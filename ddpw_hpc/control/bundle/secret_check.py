"""Checking at submission that a job's secrets can be read, and are not about to be stored."""

from __future__ import annotations

import mmap
from contextlib import suppress

from ...machine import secrets
from ...machine.secret_forms import SHORTEST_PART, as_stored
from ...spec.errors import DdpwError, PlatformError
from ...store import records
from ...store.folder import JobFolder


def check_secrets(job: JobFolder) -> None:
    """Refuse a job if one of its secrets will be missing, or would be stored in its folder."""
    platform = job.platform
    for name, reference in platform.secrets.items():
        try:
            value = secrets.resolve({name: reference}, job.manifest.cwd)[name]
        except PlatformError:
            on_node = job.kind.queued and reference.startswith("file:")
            if platform.setup or on_node or job.manifest.away:
                continue  # It may exist on the node alone.
            raise
        if holds_text(job, value):
            raise DdpwError(
                f"The value of the secret {name} is in the job's arguments, globals or "
                f"env, where it would be stored. Read os.environ[{name!r}] in the task."
            )


def holds_text(job: JobFolder, text: str) -> bool:
    """Whether a file at the top of the job's folder contains `text`. Short texts never count."""
    forms = as_stored(text)
    if min(map(len, forms)) < SHORTEST_PART:
        return False
    if job.manifest.revision and any(form in records.encode(job.manifest) for form in forms):
        return True  # A retry's manifest lies in its launch.
    for path in job.path.iterdir():
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(content.find(form) >= 0 for form in forms):
                return True
    return False
