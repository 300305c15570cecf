"""What rented boxes cost, the GPU time held on Slurm, and the button that deletes all boxes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..control.reports import costs
from ..spec.errors import DdpwError
from ..spec.messages import warn
from ..targets.cloud import abandoned_boxes
from .background_tasks import BackgroundTask
from .cache import NotYet
from .state import INTERVAL, Dashboard, Given

_INTERVAL = 15.0
_MOST_DELETED = 50


def cost(dashboard: Dashboard, _: Given) -> dict[str, Any]:
    """Return the boxes with their costs, and the GPU time held on Slurm.

    It does not wait for a silent cluster, so that the figures and the button still appear.
    """
    hours = None
    with suppress(NotYet):
        hours = dashboard.shared.get("hours", _INTERVAL, dashboard.gpu_hours.rows)
    totals = dashboard.shared.get("totals", INTERVAL, lambda: costs.totals(dashboard.home))
    boxes = sorted(totals.boxes, key=lambda box: box.state == "deleted")
    shown = boxes[: totals.running + _MOST_DELETED]
    return vars(totals) | {"boxes": shown, "leases": len(boxes), "slurm": hours}


def kill_all(dashboard: Dashboard, given: Given) -> BackgroundTask:
    """Start to delete all boxes in the background, if the request confirms it."""
    if not given.flag("confirmed"):
        raise DdpwError("Deleting all boxes has to be confirmed.")

    def work(_: BackgroundTask) -> str:
        try:
            credentials = list(dashboard.config().credentials.values())
        except DdpwError as error:  # Go on, because each lease holds all that is needed to end it.
            warn(str(error))
            credentials = []
        result = abandoned_boxes.kill_all(dashboard.home, credentials, fetch=given.flag("fetch"))
        lines = [f"Boxes deleted: {len(result.deleted)}.", *result.problems(), *result.losses()]
        if result.cancelled:
            lines.append(f"Cancelled before they had a box: {', '.join(result.cancelled)}.")
        if result.others:
            lines.append(
                f"Left alone, since they were rented elsewhere: {', '.join(result.others)}."
            )
        if result.problems() or result.lost:
            raise DdpwError("\n".join(lines))
        return "\n".join(lines)

    # The titles differ, so that a deletion that waits for files cannot hold up one that skips them.
    title = "Deleting all boxes" + ("" if given.flag("fetch") else ", without their files")
    return dashboard.tasks.start(title, work, ends=True)
