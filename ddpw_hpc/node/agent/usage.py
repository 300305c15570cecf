"""Sampling what a node's ranks use."""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ...machine import gpu_telemetry, processes
from ...machine.memory import Cgroup, proportional_size
from ...spec.errors import StoreError
from ...store import metrics
from ...store.folder import Attempt
from ...store.schema import Usage

_PAGE, _TICKS = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_WRITE_EVERY = 30.0
_SHORTEST_CHARTED = 10.0


class _History:
    """Usage over time, for charts. Its points are 2 s apart at first, and in the end a minute."""

    def __init__(self, path: Path, cpu: float) -> None:
        self._path, self._unwritten = path, b""
        self._seconds, self._cpu = 0.0, cpu
        self._samples: list[dict[str, float]] = []
        self._file: int | None = None

    def add(self, seconds: float, cpu: float, sample: dict[str, float]) -> None:
        self._samples.append(sample)
        if (span := seconds - self._seconds) < min(max(seconds / 30, 2), 60):
            return
        values = {"cpu": round((cpu - self._cpu) / span, 2)}
        for name in sample:
            seen = [one[name] for one in self._samples if name in one]
            values[name] = round(sum(seen) / len(seen)) if name == "gpu" else max(seen)
        self._unwritten += metrics.encode(round(seconds, 1), time.time(), values)
        self._seconds, self._cpu, self._samples = seconds, cpu, []
        if seconds >= _SHORTEST_CHARTED:
            self._append()

    def _append(self) -> None:
        """Write the new points. The file stays open, because each opening costs the file server."""
        try:
            self._file = self._file or os.open(self._path, _APPEND, 0o666)
            os.write(self._file, self._unwritten)
            self._unwritten = b""
        except OSError:  # The points are kept for the next try, with a new handle.
            self.close()

    def close(self) -> None:
        with suppress(OSError):
            if self._file:
                os.close(self._file)
        self._file = None


class Meter:
    """The sampler that records one node's use of CPUs, memory and GPUs during an attempt."""

    def __init__(
        self, attempt: Attempt, node: int, cgroup: Cgroup | None, *, on_gpus: bool, by_rss: bool
    ) -> None:
        """Measure memory as the sum of RSS if `by_rss`, else in the cgroup, and else as PSS."""
        self._cgroup, self._by_rss = None if by_rss else cgroup, by_rss
        self._attempt, self._node, self._on_gpus = attempt, node, on_gpus
        self._owner = os.getpid()
        """The agent. Its lanes leave the measuring to it."""
        self._start = time.monotonic()
        self._next_sample = self._next_write = self._start + 0.5
        self._cpu = self._cpu_before = sum(os.times()[:4])
        self._peak = self._written_peak = 0
        self._gpu_loads: list[int] = []
        self._gpu_peak = self._gpu_total = 0
        self._history = _History(metrics.usage_path(attempt.path, node), self._cpu)

    def anew(self, attempt: Attempt) -> Meter:
        """Return a meter like this one for a later attempt."""
        self._history.close()
        return Meter(attempt, self._node, self._cgroup, on_gpus=self._on_gpus, by_rss=self._by_rss)

    def tick(self, held: Collection[int] = ()) -> None:
        """Take a sample if one is due. The GPUs that keep-alive has `held` count as idle."""
        now = time.monotonic()
        if now < self._next_sample or self._owner != os.getpid():
            return
        self._sample(held)
        # Sample often at first, when memory climbs fastest, but for at most 2% of the time.
        cost = time.monotonic() - now
        self._next_sample = now + max(min((now - self._start) / 20, 5), 0.25, 50 * cost)
        # A memory kill takes the agent too, so a new peak cannot wait for the next write.
        if now >= self._next_write or self._peak > 1.1 * self._written_peak:
            self.write()

    def _sample(self, held: Collection[int]) -> None:
        cpu, memory = _totals(shared_once=not (self._by_rss or self._cgroup))
        memory = self._cgroup.used() if self._cgroup else memory
        self._cpu, self._peak = max(self._cpu, cpu), max(self._peak, memory)
        earlier, fullest = len(self._gpu_loads), 0
        for index, gpu in enumerate(gpu_telemetry.readings() if self._on_gpus else ()):
            if index in held:
                self._gpu_loads.append(0)
            elif gpu.utilisation is not None:
                self._gpu_loads.append(gpu.utilisation)
                fullest = max(fullest, gpu.used or 0)
            self._gpu_total = gpu.total or 0
        self._gpu_peak = max(self._gpu_peak, fullest)
        sample: dict[str, float] = {"memory": memory}
        if loads := self._gpu_loads[earlier:]:
            sample |= {"gpu": sum(loads) / len(loads), "gpu_memory": fullest}
        self._history.add(time.monotonic() - self._start, self._cpu, sample)

    def write(self) -> None:
        if self._owner != os.getpid():
            return
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        own = resource.getrusage(resource.RUSAGE_SELF)
        largest = max(ended.ru_maxrss, own.ru_maxrss) * (1024 if processes.HAS_PROC else 1)
        if self._cgroup:  # A resident size includes libraries that the cgroup is not charged for.
            largest = min(largest, self._cgroup.most_used() or 0)
        loads = self._gpu_loads
        usage = Usage(
            seconds=time.monotonic() - self._start,
            cpu_seconds=max(self._cpu, sum(ended[:2]) + sum(own[:2])) - self._cpu_before,
            peak_memory=max(self._peak, largest),
            gpu_utilisation=sum(loads) / len(loads) if loads else None,
            gpu_peak_memory=self._gpu_peak if loads else None,
            gpu_total_memory=self._gpu_total if loads else None,
        )
        self._next_write, self._written_peak = time.monotonic() + _WRITE_EVERY, self._peak
        with suppress(StoreError):  # Not worth failing a job for.
            self._attempt.write(f"usage-{self._node}", usage)


def _totals(*, shared_once: bool) -> tuple[float, int]:
    """Return the CPU seconds and resident bytes of this process and all its descendants.

    With `shared_once`, memory that they share is not counted for each of them.
    """
    cpu, memory = 0.0, 0
    for pid in (os.getpid(), *processes.descendants()):
        if fields := processes.stat(pid):
            cpu += sum(map(int, fields[11:15])) / _TICKS
            memory += (shared_once and proportional_size(pid)) or int(fields[21]) * _PAGE
        elif not processes.HAS_PROC:
            with suppress(Exception):  # No psutil, or the process has gone.
                import psutil

                process = psutil.Process(pid)
                cpu, memory = cpu + sum(process.cpu_times()[:4]), memory + process.memory_info().rss
    return cpu, memory
