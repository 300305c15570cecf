"""The protocols that targets implement, and the helpers that they share."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ..machine import processes
from ..spec import packing
from ..spec.platform import Platform
from ..spec.site import Site
from ..spec.states import State
from ..store.folder import JobFolder, Launch
from ..store.growth import Addition
from ..store.schema import End, Failure, Manifest
from ..store.trials import Trials

if TYPE_CHECKING:
    from .probe import Probe

# The seconds for which a submission may still reach its target: if its caller is known to have
# died, and otherwise.
_IN_FLIGHT = 20.0
_IN_FLIGHT_ELSEWHERE = 600.0
_MOST_WORKERS = 1000  # Slurm's default MaxArraySize is 1001.


@dataclass(frozen=True)
class Report:
    """A target's answer about the state of a launch."""

    state: State
    detail: str = ""
    """In plain words: why the job waits, or why its state is unknown."""
    end: End | None = None
    stalled: bool = False
    """Whether another attempt is due, which a caller has to start."""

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
    """What every target does: check, start, poll and stop jobs."""

    def check(self, platform: Platform) -> None:
        """Raise UnschedulableError if the job cannot run here. Nothing is stored yet."""

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        """Return how many trials may run at once: `wanted`, if that is given and possible."""

    def start(self, launch: Launch) -> None:
        """Start the job or queue it. If this raises, nothing of it runs."""

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        """Report the state of a job with no recorded end, with its end if it cannot record one.

        Without `fresh`, a recent answer of the scheduler will do.
        """

    def stop(self, launch: Launch) -> None:
        """Release what the job holds. Its end is already on record, where the disk allowed."""

    def holds(self, launch: Launch) -> bool:
        """Whether processes of a job that has ended may still be at work in its folder."""


class DirectTarget(Target, Protocol):
    """A target that this machine reaches without SSH. Behind SSH, the far end uses one too."""

    def probe(self, platform: Platform, *, software: bool) -> Probe:
        """Report what the target has, and with `software` also its Python and libraries."""

    def reinforce(self, launch: Launch, addition: Addition) -> None:
        """Start the workers that were added to a running sweep. It can do without them."""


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
    """Return RUNNING if the launch's folder shows an attempt under way, and otherwise PENDING."""
    under_way = any("end.json" not in attempt.names() for attempt in launch.each_latest_attempt())
    return State.RUNNING if under_way else State.PENDING


def never_arrived(launch: Launch) -> End | None:
    """Return a failed end for a job that its target does not know.

    Return None instead while the submission may still be on its way.
    """
    caller, age = launch.submission.caller, time.time() - launch.submission.created
    gone = caller.host == processes.host() and not processes.is_alive(caller)
    if age < (_IN_FLIGHT if gone else _IN_FLIGHT_ELSEWHERE):
        return None
    message = (
        f"The submission was cut off, and nothing ran. `ddpw retry {launch.job.id}` submits it."
    )
    return End("failed", Failure("start", message))


def least_lanes(job: JobFolder) -> int:
    """Return the number of trials that each of a sweep's workers runs at once, at the least."""
    plan, lanes = job.manifest.sweep, packing.lanes(job.platform)
    return (
        min(plan.at_once // (plan.parallelism or 1), lanes) or 1 if plan and plan.at_once else lanes
    )


def workers_needed(launch: Launch) -> int:
    """Return how many workers a sweep needs: enough for all trials that are left to do.

    If a worker runs many trials, the number is at most the sweep's parallelism.
    """
    plan, lanes = launch.job.manifest.sweep, least_lanes(launch.job)
    trials = Trials(launch.job, launch.number).due()
    left = math.ceil(sum(1 for _ in itertools.islice(trials, _MOST_WORKERS * lanes)) / lanes)
    packs = plan and (plan.pack or not launch.job.kind.batch)
    return min(left, plan.parallelism) if plan and packs else left
