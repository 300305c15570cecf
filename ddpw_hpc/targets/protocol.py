"""What a target has to do."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ..machine import processes
from ..spec.platform import Platform
from ..spec.site import Site
from ..spec.states import State
from ..store.folder import Launch
from ..store.schema import End, Failure, Manifest
from ..store.trials import Trials

if TYPE_CHECKING:
    from .probe import Probe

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


@dataclass(frozen=True)
class Check:
    """One line of what `ddpw doctor` reports."""

    name: str
    result: str
    """`ok`, `warning` or `failed`."""
    detail: str
    fix: str = ""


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


class DirectTarget(Target, Protocol):
    """A target that this machine reaches without SSH. Behind SSH, the far end calls the same."""

    def probe(self, platform: Platform, *, software: bool) -> Probe:
        """Report what the target has, and with `software` also its Python and libraries."""


class BatchTarget(DirectTarget, Protocol):
    """A target whose kind has `batch`. None of these methods submits a job."""

    def fit(
        self, platform: Platform, site: Site, probe: Probe
    ) -> tuple[Platform, str | None] | str:
        """Return what to submit and why it would have to wait, or else why it cannot run."""

    def plan(self, manifest: Manifest) -> list[dict[str, Any]]:
        """Return a row for each partition, with when the job would start there or why not."""

    def script(self, manifest: Manifest) -> str:
        """Return the batch script that would be submitted."""

    def choose_partition(self, manifest: Manifest) -> str:
        """Return the partition where the job would start first."""

    def diagnose(self) -> Iterator[Check]:
        """Check the scheduler itself, for `ddpw doctor`."""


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
    packs = plan and (plan.pack or not launch.job.kind.batch)
    return min(left, plan.parallelism) if plan and packs else left
