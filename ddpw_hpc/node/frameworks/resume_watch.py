"""The agent's early warning that `auto_resume` has found nothing to resume."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from ...spec.platform import Platform
from ...store import resuming

_LONGEST_WAIT = 120


class ResumeWatch:
    """Warns once if no Trainer has begun after two minutes, or a quarter of the time limit."""

    def __init__(self, platform: Platform) -> None:
        limits = (platform.timeout_seconds or math.inf, (platform.timeout_min or math.inf) * 60)
        self._wait = min(_LONGEST_WAIT, min(limits) / 4)

    def check(
        self, names: list[str], started: float | None, log: Callable[[bytes], object]
    ) -> None:
        """Write the warning to `log` if it is due. `names` are those in the stage's folder."""
        if resuming.START in names:
            self._wait = math.inf
        elif started is not None and time.monotonic() > started + self._wait:
            self._wait = math.inf
            log(f"ddpw: warning: {resuming.NO_TRAINER}\n".encode())
