"""Deciding whether a job goes to rented boxes instead of one of the user's own targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...spec.platform import Platform
from ...spec.site import REMOTE
from ..config.settings import Config

if TYPE_CHECKING:
    from ..placement.choice import Placement


def has_free_before(
    cloud: str, configured: Config, platform: Platform, placement: Placement
) -> bool:
    """Whether placement chose a free target that the Platform names before `cloud`."""
    names = [platform.target, *platform.fallback_targets]
    earlier = set(names[: names.index(cloud)])
    earlier |= set(configured.pool()) if REMOTE in earlier else set()
    return not placement.busy and any(share.name in earlier for share in placement.shares)


def cloud_instead(
    configured: Config, platform: Platform, placement: Placement
) -> tuple[str | None, dict[str, str]]:
    """Return the first cloud that has an offer and is named before any free target, or None.

    The second value says why the clouds that were asked before it have no offer.
    """
    reasons: dict[str, str] = {}
    for name in filter(configured.is_cloud, (platform.target, *platform.fallback_targets)):
        if not has_free_before(name, configured, platform, placement):
            from .rental import shop

            quotes, why = shop(configured, platform, name)
            if quotes:
                return name, reasons
            reasons |= why
    return None, reasons
