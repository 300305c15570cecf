"""Getting secrets into a job whose site or user keeps sbatch from exporting the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...spec.errors import PlatformError
from ...spec.platform import Platform


def options(platform: Platform, extra: Mapping[str, Any]) -> dict[str, str]:
    """Return an `export` option that adds the secrets' variables by name, if one is needed.

    `extra` holds the user's own sbatch options. A variable that is not set here is left out,
    because `setup` or the login environment may set it in the job.
    """
    sources = (ref[6:] for ref in platform.secrets.values() if ref.startswith("env://"))
    needed = [name for name in dict.fromkeys(sources) if name in os.environ]
    if needed and (file := extra.get("export-file")):
        _check_file(str(file), needed)
        return {}
    listed = str(extra.get("export") or os.environ.get("SBATCH_EXPORT") or "ALL").split(",")
    if not needed or "ALL" in map(str.upper, listed):
        return {}
    kept = [item for item in listed if item.upper() not in ("NONE", "NIL")]
    named = {item.partition("=")[0] for item in kept}
    return {"export": ",".join([*kept, *(name for name in needed if name not in named)])}


def _check_file(file: str, needed: list[str]) -> None:
    with suppress(OSError):  # sbatch says so itself if it cannot read the file.
        named = {entry.partition(b"=")[0] for entry in Path(file).read_bytes().split(b"\0")}
        for name in (name for name in needed if os.fsencode(name) not in named):
            raise PlatformError(
                f"The secret in {name} cannot reach the job, because with export-file it gets "
                f"only the variables in {file}. Use a file:// secret, or leave export-file out."
            )
