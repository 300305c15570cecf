"""The settings of a held allocation that are no Platform fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Terms:
    """What makes a job a held allocation."""

    idle: float
    """The seconds without a run after which it is released."""
    fields: dict[str, Any]
    """The Platform fields that its runs have by default."""
