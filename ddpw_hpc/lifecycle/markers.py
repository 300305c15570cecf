"""How the end of an attempt is announced to its nodes."""

# Empty files in an attempt's folder.
ABORT = "abort"
"""Every node is to end its ranks now."""
NOTICE = "notice"
"""The allocation is about to end."""
RAY_OVER = "ray-over"
"""The task on Ray's head has ended, so the other nodes are done."""


def notice_period(wanted: float, limit: float) -> float:
    """How long before a limit `should_stop()` turns true: less, where the limit is short."""
    return min(wanted, limit / 4)
