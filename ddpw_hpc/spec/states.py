"""The states of a job."""

from enum import Enum


class State(str, Enum):
    """A job's state. It equals its own lower-case name, as in `job.state == "running"`."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"
    """The job's target cannot be reached now. The job may well be running."""

    def __str__(self) -> str:
        return self.value

    @property
    def is_final(self) -> bool:
        return self not in (State.PENDING, State.RUNNING, State.UNKNOWN)
