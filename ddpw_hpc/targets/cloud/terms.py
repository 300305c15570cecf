"""What a job asks of a box, and for how long it may have one. These are pure functions."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from ...spec.errors import PlatformError
from ...spec.platform import Platform, device_type
from ...spec.provisioning import ON_IDLE, Provisioning
from ...spec.units import show_dollars, show_seconds
from .protocol import Need, Offer

LONGEST = 7 * 86400
"""The seconds allowed to a job with neither a time limit nor a budget, so that every lease ends."""
CANNOT_END_ITSELF = (
    "this box cannot delete itself. If its caller dies, it is billed until your next cloud "
    "command, whatever its budget."
)
_START_UP = 120
_SECONDS_A_GB = 320
"""A fetch may outlast the lease by the time that the box's whole disk takes at 25 Mbit/s."""
_BEFORE_TAKEN_BACK = 1500
"""How much earlier than a provider's own limit a lease ends, so that a long fetch can finish."""


def need_of(platform: Platform) -> Need:
    options = Provisioning(**platform.provisioning)
    working = _time_limit(platform, 1) if platform.timeout_min else LONGEST
    return Need(
        gpus=platform.n_gpus_per_node,
        gpu_type=platform.gpu_type,
        nodes=platform.n_nodes,
        vendor="rocm" if platform.accelerator == "rocm" else "cuda",
        gpu_memory_gb=platform.gpu_memory_gb,
        cpus=platform.n_cpus_per_node,
        memory_gb=platform.mem_per_node,
        disk_gb=options.disk_gb,
        seconds=options.timeout + working + _fetching(platform) + _BEFORE_TAKEN_BACK,
    )


def check(platform: Platform, *, is_sweep: bool) -> None:
    if platform.detach and not (
        platform.timeout_min or platform.timeout_seconds or platform.budget
    ):
        raise PlatformError(
            "A detached job needs a time limit or a budget, since nobody is there to end it. "
            "Give timeout_min (--time) or budget (--budget)."
        )
    if platform.detach and Provisioning(**platform.provisioning).release == ON_IDLE:
        raise PlatformError("release='on_idle' keeps a box for its caller, so it cannot detach.")
    if is_sweep and platform.n_nodes > 1:
        raise PlatformError("On rented boxes, a sweep's trials cannot span several nodes.")
    if device_type(platform) == "mps":
        raise PlatformError("No provider rents Apple's GPUs. Use accelerator='cuda'.")


def over_cap(platform: Platform, price: float | None, beside: float = 0) -> str | None:
    """Return why a box at this price must not be rented, or None if it may be.

    `beside` is the hourly price of the job's other boxes.
    """
    if price is None:
        limit = "price_cap" if platform.price_cap else "budget" if platform.budget else None
        return limit and f"its price is not known, so {limit} cannot be kept"
    if platform.price_cap and round(price + beside, 6) > platform.price_cap:
        others = " with the job's other boxes" if beside else ""
        return (
            f"it costs {show_dollars(price + beside)} an hour{others}, above the price_cap of "
            f"{show_dollars(platform.price_cap)}"
        )
    return None


def objection(platform: Platform, offer: Offer) -> str | None:
    """Return why this offer must not be taken for the job, or None if it may be."""
    if platform.detach and not offer.ends_itself:
        return "it cannot delete itself, so its job cannot be detached"
    asked = (platform.timeout_min or 0) * 60 or platform.timeout_seconds or 0
    room = (offer.longest or math.inf) - _BEFORE_TAKEN_BACK - _fetching(platform)
    if offer.longest and asked > room:
        return (
            f"it is taken back after {show_seconds(offer.longest)}, which leaves time for a limit "
            f"of {show_seconds(max(room, 0))} and the fetch, not for {show_seconds(asked)}"
        )
    return over_cap(platform, offer.price)


@dataclass(frozen=True)
class Span:
    """How long a job may use its boxes, in seconds from the present."""

    stop: float
    """When the job is stopped."""
    end: float
    """When its boxes are deleted, unless their files are on their way at that moment."""
    limit: float
    """When its boxes are deleted in any case."""
    why: str
    """The message for a job that is stopped at `stop`."""
    fetching: float
    """How long to allow for fetching its files."""

    def within(self, end: float, limit: float) -> Span:
        """Return this span, shortened for a box whose `end` and `limit` are fixed already."""
        stop = min(self.stop, end - min(self.fetching, end / 4))
        return dataclasses.replace(
            self, stop=stop, end=min(self.end, end), limit=min(self.limit, limit)
        )

    def on(self, offer: Offer) -> Span:
        """Return this span, shortened for a box that its provider will take back."""
        longest = offer.longest or math.inf
        return self.within(longest - _BEFORE_TAKEN_BACK, longest)


def _fetching(platform: Platform) -> float:
    options = Provisioning(**platform.provisioning)
    return platform.idle_timeout if platform.detach else options.fetch_timeout


def _time_limit(platform: Platform, trials: int) -> float:
    """Return the seconds that all of a job's attempts may take. Without a limit, it is infinite."""
    each = (platform.timeout_seconds or math.inf) + _START_UP
    limit = platform.timeout_min * 60 + _START_UP if platform.timeout_min else each * trials
    return limit * (platform.retry.max_attempts if platform.retry else 1)


def span(platform: Platform, trials: int, rate: float, spent: float, boot: float = 0) -> Span:
    """Return how long a job may use its boxes, given its time limit and its budget.

    `trials` is how many run in turn on one box. `rate` and `spent` are totals over all the job's
    boxes.
    """
    options, fetching = Provisioning(**platform.provisioning), _fetching(platform)
    funded = (platform.budget - spent) / rate * 3600 if platform.budget and rate else math.inf
    stop = _time_limit(platform, trials)
    stop = (LONGEST if stop == funded == math.inf else stop) + boot
    end = max(stop + fetching, LONGEST if options.release == ON_IDLE else 0)
    why = (
        "The box's lease has run out. It lasts for the time limit, or 7 days without one, and no "
        "longer than the provider keeps a box."
    )
    whole = Span(stop, end, end + options.disk_gb * _SECONDS_A_GB, why, fetching)
    if (cut := whole.within(funded, funded)).stop == stop:
        return cut
    why = f"The job's budget of {show_dollars(platform.budget)} is nearly spent."
    return dataclasses.replace(cut, why=why)


def collection(platform: Platform, key: str, stop: float, end: float) -> str:
    """Say how the results of the detached job `key` come back. The times count from the present."""
    return (
        f"Once the job ends, its box waits {show_seconds(platform.idle_timeout)} (idle_timeout) "
        f"for `ddpw fetch {key}` or a running `ddpw serve`, and then deletes itself with all that "
        f"was not fetched. The job is stopped in {show_seconds(max(stop, 0))} at the latest, and "
        f"the fetch has to begin within {show_seconds(max(end, 0))}."
    )
