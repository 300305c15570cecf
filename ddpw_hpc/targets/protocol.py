"""What a target has to do."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from typing import Protocol

from ..machine import processes
from ..spec.platform import Platform
from ..spec.site import on_slurm
from ..spec.states import State
from ..store.folder import Launch
from ..store.schema import End, Failure
from ..store.trials import Trials

# How long a submission that its caller started may still be on its way.
_IN_FLIGHT = 20.0
_IN_FLIGHT_ELSEWHERE = 600.0
_MOST_WORKERS = 1000  # Slurm's default MaxArraySize is 1001.


@dataclass(frozen=True)
class Report:
    state: State
    detail: str = ""
    """In plain words: why the job waits, or why its state is unknown."""
    end: End | None = None
    stalled: bool = False
    """Another attempt is due, and a caller has to start it."""

    @staticmethod
    def of(end: End) -> Report:
        return Report(end.state, end=end)


class Target(Protocol):
    def check(self, platform: Platform) -> None:
        """Raise UnschedulableError if the job cannot run here. Nothing is stored yet."""

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        """How many trials may run at once: `wanted`, if that is given and possible."""

    def start(self, launch: Launch) -> None:
        """Start the job or queue it. If this raises, nothing of it runs."""

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        """The state of a job with no recorded end, and the end of one that cannot record it.

        Without `fresh`, a recent answer of the scheduler will do.
        """

    def stop(self, launch: Launch) -> None:
        """Release what the job holds. Its end is already on record, where the disk allowed."""

    def holds(self, launch: Launch) -> bool:
        """Whether processes of a job that has ended may still be at work in its folder."""


def state_by_folder(launch: Launch) -> State:
    under_way = any("end.json" not in attempt.names() for attempt in launch.latest_attempts())
    return State.RUNNING if under_way else State.PENDING


def never_arrived(launch: Launch) -> End | None:
    """The end of a job that its target does not know, once its submission cannot be under way."""
    caller, age = launch.submission.caller, time.time() - launch.submission.created
    gone = caller.host == processes.host() and not processes.is_alive(caller)
    if age < (_IN_FLIGHT if gone else _IN_FLIGHT_ELSEWHERE):
        return None
    message = (
        f"The submission was cut off, and nothing ran. `ddpw retry {launch.job.id}` submits it."
    )
    return End("failed", Failure("start", message))


def workers_needed(launch: Launch) -> int:
    """For a sweep: one for each trial that is left to do, up to its parallelism if they pack."""
    plan = launch.job.manifest.sweep
    left = sum(
        1 for _ in itertools.islice(Trials(launch.job, launch.number).incomplete(), _MOST_WORKERS)
    )
    packs = plan and (
        plan.pack or not on_slurm(launch.job.platform.target, launch.job.manifest.site)
    )
    return min(left, plan.parallelism) if plan and packs else left
