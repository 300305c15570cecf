"""What a job asks of a box, and for how long it may have one. These are pure functions."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from ...spec.errors import PlatformError
from ...spec.platform import Platform, device_type
from ...spec.provisioning import ON_IDLE, Provisioning
from ...spec.units import show_dollars
from .protocol import Need

LONGEST = 7 * 86400
"""The seconds allowed to a job with neither a time limit nor a budget, so that every lease ends."""
_START_UP = 120


def need_of(platform: Platform) -> Need:
    return Need(
        gpus=platform.n_gpus_per_node,
        gpu_type=platform.gpu_type,
        nodes=platform.n_nodes,
        vendor="rocm" if platform.accelerator == "rocm" else "cuda",
        gpu_memory_gb=platform.gpu_memory_gb,
        cpus=platform.n_cpus_per_node,
        memory_gb=platform.mem_per_node,
        disk_gb=Provisioning(**platform.provisioning).disk_gb,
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


@dataclass(frozen=True)
class Span:
    """How long a job may use its boxes, in seconds from the present."""

    stop: float
    """When the job is stopped."""
    end: float
    """When its boxes are deleted, whether or not its files have been fetched."""
    why: str
    """The message for a job that is stopped at `stop`."""
    fetching: float
    """How long to allow for fetching its files."""

    def within(self, seconds: float) -> Span:
        """Return this span, shortened for a box that will be deleted after `seconds` anyway."""
        stop = min(self.stop, seconds - min(self.fetching, seconds / 4))
        return dataclasses.replace(self, stop=stop, end=min(self.end, seconds))


def span(platform: Platform, trials: int, rate: float, spent: float, boot: float = 0) -> Span:
    """Return how long a job may use its boxes, given its time limit and its budget.

    `trials` is how many run in turn on one box. `rate` and `spent` are totals over all the job's
    boxes.
    """
    options = Provisioning(**platform.provisioning)
    fetching = platform.idle_timeout if platform.detach else options.fetch_timeout
    each = (platform.timeout_seconds or math.inf) + _START_UP
    limit = platform.timeout_min * 60 + _START_UP if platform.timeout_min else each * trials
    limit *= platform.retry.max_attempts if platform.retry else 1
    funded = (platform.budget - spent) / rate * 3600 if platform.budget and rate else math.inf
    if limit == funded == math.inf:
        limit = LONGEST
    limit += boot
    end = max(limit + fetching, LONGEST if options.release == ON_IDLE else 0)
    why = "The box's lease has run out: it lasts for the time limit, or 7 days without one."
    whole = Span(limit, end, why, fetching)
    if (cut := whole.within(funded)).stop == limit:
        return cut
    why = f"The job's budget of {show_dollars(platform.budget)} is nearly spent."
    return dataclasses.replace(cut, why=why)
