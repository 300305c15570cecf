"""How the end of an attempt is announced to its nodes."""

# These are the names of empty files in an attempt's folder.
ABORT = "abort"
"""Every node is to end its ranks now."""
CANCELLED = "cancelled"
"""In a try's folder: its abort is meant to end the trial for good."""
NOTICE = "notice"
"""The allocation is about to end."""
DISK_FULL = "disk-full"
"""A record could not be written for lack of space. An empty file needs none."""
RAY_OVER = "ray-over"
"""The task on Ray's head has ended, so the other nodes are done."""
DECIDING, DECIDED = "restart-deciding", "restart-decided"
"""The first node's agent works out whether the next attempt follows in place, or has done so."""


def notice_period(wanted: float, limit: float) -> float:
    """Return how long before a limit `should_stop()` turns true: at most a quarter of it."""
    return min(wanted, limit / 4)


def is_replaced(names: list[str]) -> bool:
    """Whether an attempt, whose folder holds `names`, has been given up while it still runs."""
    return "end.json" in names


def is_called_off(names: list[str]) -> bool:
    """Whether another process has ended the attempt whose folder holds `names`."""
    return ABORT in names or is_replaced(names)


def is_being_decided(names: list[str]) -> bool:
    """Whether the agents of an attempt are alive and well, and wait to hear what follows it."""
    return DECIDING in names and DECIDED not in names
