"""How the end of an attempt is announced to its nodes."""

# These are the names of empty files in an attempt's folder.
ABORT = "abort"
"""Every node is to end its ranks now."""
NOTICE = "notice"
"""The allocation is about to end."""
RAY_OVER = "ray-over"
"""The task on Ray's head has ended, so the other nodes are done."""


def notice_period(wanted: float, limit: float) -> float:
    """Return how long before a limit `should_stop()` turns true: at most a quarter of it."""
    return min(wanted, limit / 4)
