"""What can be told before any import about forking a job's ranks."""

from __future__ import annotations

import sys

from ...spec.library_variables import is_harmless_after_import
from ...spec.platform import Platform
from ...store.schema import Code


def against_forking(platform: Platform, code: Code) -> str | None:
    """Return why a job's ranks need fresh interpreters, or None if nothing is known against it."""
    if platform.spawn_method == "spawn":
        return "spawn_method is 'spawn'"
    if sys.platform != "linux":
        return "forking is safe on Linux only"
    return code.fresh_because


def warm_up(platform: Platform, code: Code) -> list[str]:
    """Return the further names to load, unless a variable that only ranks get could affect them."""
    is_safe = not isinstance(platform.tracking, dict) and all(
        map(is_harmless_after_import, platform.secrets)
    )
    return code.warm_up if is_safe else []
