"""Writing one rank's metrics."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any

from ...spec.errors import ArgumentTypeError
from ...spec.messages import warn
from ...store import metrics
from ...store.folder import Attempt, JobFolder
from ...store.outages import OutageError, patiently


def _number(name: str, value: Any) -> float:
    try:
        number = value.item() if hasattr(value, "item") else value
        return number + 0 if isinstance(number, int) else float(number + 0)
    except (TypeError, ValueError, RuntimeError):
        raise ArgumentTypeError(
            f"log() takes single numbers, and {name} is a {type(value).__name__} that is none. "
            "Reduce it first, or save it under context().output_dir."
        ) from None


class MetricsWriter:
    """The implementation of `context().log()`, which appends to one rank's metrics file."""

    def __init__(self, job: str | None, stage: Path, rank: int) -> None:
        self._job, self._path = job, metrics.path_of(stage, rank)
        self._step: float | None = None
        self._has_warned = False

    def log(self, step: Any, values: dict[str, Any]) -> None:
        numbers = {name: _number(name, value) for name, value in values.items()}
        step = self._last_step() + 1 if step is None else _number("step", step)
        if not math.isfinite(step):
            raise ArgumentTypeError(f"log() needs a finite step, not {step}.")
        self._step = step
        line = metrics.encode(step, time.time(), numbers)
        try:
            patiently(lambda: self._append(line), self._path)
        except (OSError, OutageError) as error:
            if not self._has_warned:
                warn(f"metrics cannot be written, and the task goes on without: {error}")
            self._has_warned = True

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab") as file:  # Other NFS clients see the line on close.
            file.write(line)

    def _last_step(self) -> float:
        """Return the last step that was logged, in this attempt or an earlier one, or else -1."""
        if self._step is not None:
            return self._step
        stages: list[Attempt] = JobFolder(Path(self._job)).attempts() if self._job else []
        earlier = [stage for stage in stages if stage.path != self._path.parent]
        return metrics.last_step(earlier)
