"""The order of a home's jobs, remembered so that listing a few does not cost a stat for each.

`order.json` is only a cache. It is checked against the folder each time, and may be deleted.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..spec.errors import StoreError
from . import records
from .outages import patiently

_WORTH_KEEPING = 64


def _recall(path: Path) -> tuple[list[str], str]:
    """Return the cached names of the jobs, and their times.

    The times are left as text, because they are needed only when a job was added or removed.
    """
    with suppress(OSError, ValueError, TypeError, AttributeError):
        names, times = json.loads(path.read_bytes())
        return names.split("/"), times + ""
    return [], ""


def newest_first(home: Path) -> list[str]:
    """Return the names of a home's job folders, newest first. Those without a manifest are last."""
    present = set(records.names_in(home / "jobs"))
    names, stamps = _recall(home / "order.json")
    if len(names) == len(present) and present.issuperset(names):
        return names
    known: dict[str, int] = {}
    with suppress(ValueError):
        known = dict(zip(names, map(int, stamps.split()), strict=True))
    times = {name: time for name, time in known.items() if name in present}
    unknown = [name for name in present - times.keys() if not name.startswith(".")]
    for name in unknown:
        with suppress(OSError):
            times[name] = patiently(
                partial(os.stat, f"{home}/jobs/{name}/job.json"), home
            ).st_mtime_ns
    names = sorted(times, key=times.__getitem__, reverse=True)
    if len(names) >= _WORTH_KEEPING and times != known:
        with suppress(StoreError), records.replacing(home / "order.json") as file:
            stamps = " ".join(str(times[name]) for name in names)
            file.write(json.dumps(["/".join(names), stamps]).encode())
    return names + sorted(name for name in unknown if name not in times)
