"""How busy a sweep's GPUs were, and how many trials they would have had room for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ...spec.units import show_bytes
from ...store.folder import JobFolder
from ...store.trials import count_of

_MOST_WORKERS = 20
_FILLED = 0.9
_MOST_SUGGESTED = 16


def lines(job: JobFolder) -> Iterator[str]:
    """Yield a sentence on the use of the GPUs, and one with advice if they had room."""
    attempts = itertools.islice(job.current().each_latest_attempt(), _MOST_WORKERS)
    every = (usage for attempt in attempts for usage in attempt.usage().values())
    nodes = [usage for usage in every if usage.gpu_utilisation is not None and usage.seconds]
    if not nodes:
        return
    seconds = sum(usage.seconds for usage in nodes)
    busy = sum((usage.gpu_utilisation or 0) * usage.seconds for usage in nodes) / seconds
    peak = max(usage.gpu_peak_memory or 0 for usage in nodes)
    total = min(usage.gpu_total_memory or 0 for usage in nodes)
    memory = f"{show_bytes(peak)} of {show_bytes(total)}"
    yield f"GPUs: {busy:.0f}% busy, with {memory} at their peak."
    now, count = job.platform.trials_per_gpu, count_of(job)
    room = _FILLED * min(100 / max(busy, 1), total / peak) if peak else 0
    fitting = min(int(now * room), _MOST_SUGGESTED, count)
    if fitting > now and job.platform.n_nodes == 1:
        yield f"They had room for more. Try trials_per_gpu={fitting}."
