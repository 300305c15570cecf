"""How much memory a job's processes use, and whether the kernel has killed any for lack of it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_NO_LIMIT = 1 << 60


def _table(path: Path) -> dict[str, int]:
    """Return the numbers in a file of `name number` lines, or none if it cannot be read."""
    with suppress(OSError):
        rows = (line.split() for line in path.read_text().splitlines())
        return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
    return {}


def _number(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text())
    return None


@dataclass(frozen=True)
class Cgroup:
    """The memory cgroup in which Slurm holds a step's task, and so all our processes on a node."""

    path: Path
    is_v2: bool

    def used(self) -> int:
        """Return the bytes in use, without the cached files that the kernel can drop."""
        total = _number(self.path / ("memory.current" if self.is_v2 else "memory.usage_in_bytes"))
        parts = _table(self.path / "memory.stat")
        return max((total or 0) - parts.get("active_file", 0) - parts.get("inactive_file", 0), 0)

    def most_used(self) -> int | None:
        """Return the most bytes ever in use, with cached files, or None if that is not kept."""
        return _number(self.path / ("memory.peak" if self.is_v2 else "memory.max_usage_in_bytes"))

    def limit(self) -> int | None:
        """Return the lowest limit of this cgroup and those above it, or None if there is none."""
        name = "memory.max" if self.is_v2 else "memory.limit_in_bytes"
        limits = (_number(folder / name) for folder in (self.path, *self.path.parents))
        return min((limit for limit in limits if limit and limit < _NO_LIMIT), default=None)

    def kills(self) -> int | None:
        """Return how many processes the kernel has killed, or None if it does not count them."""
        name = "memory.events" if self.is_v2 else "memory.oom_control"
        return _table(self.path / name).get("oom_kill")


def step_cgroup(membership: Path = Path("/proc/self/cgroup"), root: Path = _ROOT) -> Cgroup | None:
    """Return this process's memory cgroup if it is a Slurm step's and can be read, or else None."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if "/step_" in own and (not controllers or "memory" in controllers.split(",")):
                cgroup = Cgroup(root / controllers / own.lstrip("/"), is_v2=not controllers)
                if cgroup.used():
                    return cgroup
    return None


def proportional_size(pid: int) -> int | None:
    """Return a process's PSS in bytes, which divides each shared page among those that use it."""
    kilobytes = _table(Path(f"/proc/{pid}/smaps_rollup")).get("Pss:")
    return kilobytes and kilobytes * 1024


class Kills:
    """The kills for lack of memory in a cgroup, from now on."""

    def __init__(self, cgroup: Cgroup | None) -> None:
        self._cgroup = cgroup
        self._before = cgroup.kills() if cgroup else None
        self.times: list[float] = []
        """When `look` noticed each kill."""

    @property
    def count(self) -> int | None:
        """The number of kills, or None if they cannot be counted here."""
        return None if self._before is None else len(self.times)

    def look(self) -> None:
        if self._cgroup and self._before is not None:
            new = (self._cgroup.kills() or 0) - self._before - len(self.times)
            self.times += [time.time()] * new

    def limit(self) -> int | None:
        return self._cgroup.limit() if self._cgroup else None
