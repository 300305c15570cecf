"""The `provisioning` field, and the others that concern rented boxes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import checks

ON_COMPLETION, ON_IDLE = "on_completion", "on_idle"


def _option(check: checks.Check, default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"check": check})


@dataclass(frozen=True)
class Provisioning:
    """The options that Platform's `provisioning` takes, with their defaults."""

    provider: str | None = _option(checks.line, None)
    """Narrows `target="cloud"` to one provider or credential."""
    image: str | None = _option(checks.line, None)
    release: str = _option(checks.one_of(ON_COMPLETION, ON_IDLE), ON_COMPLETION)
    """When a box is deleted. `on_idle` keeps it for this process's next job, for `idle_timeout`."""
    timeout: float = _option(checks.duration(1), 900)
    """The seconds to wait for a box to become ready."""
    disk_gb: int = _option(checks.whole(1), 50)
    sync_env: bool = _option(checks.flag, False)
    """Whether to build the project's environment on the box, as `ddpw env sync` does."""
    heartbeat_timeout: float = _option(checks.duration(1), 600)
    """The seconds without a sign of its caller after which a box ends itself."""
    fetch_timeout: float = _option(checks.duration(1), 300)
    """The seconds to keep trying a fetch that makes no progress, before the box is deleted."""
    boot_tries: int = _option(checks.whole(1), 3)
    """How many boxes may fail to start before the job gives up."""


def check(field: str, value: Any) -> dict[str, Any]:
    """Check a dict of Provisioning's options, and return those that are not None."""
    if not isinstance(value, Mapping):
        raise checks.refuse(field, "a dict such as {'image': 'name'}", value)
    checks.record(field, Provisioning, value)
    known = {option.name: option.metadata["check"] for option in dataclasses.fields(Provisioning)}
    given = {key: item for key, item in value.items() if item is not None}
    return {key: known[key](f"{field}[{key!r}]", item) for key, item in given.items()}


def dollars(field: str, value: Any) -> float:
    try:
        amount = float(value.strip().removeprefix("$") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        amount = math.nan
    if isinstance(value, bool) or not 0 < amount < math.inf:
        raise checks.refuse(field, "a positive number of dollars, such as 2.50", value)
    return amount
