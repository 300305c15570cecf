"""Turning quotes into boxes that answer, within the price cap and the budget."""

from __future__ import annotations

import dataclasses
from contextlib import suppress

from ...spec.errors import DdpwError, ProviderError, UnschedulableError
from ...spec.messages import say, warn
from ...spec.provisioning import Provisioning
from ...spec.units import show_dollars
from ...store import ledger
from ...store.folder import Launch
from ...store.ledger import Lease
from ...targets.cloud import boot_wait, market, orders, owned_boxes, terms
from ...targets.cloud.market import Quote
from ...targets.cloud.protocol import (
    RUNNING,
    BootError,
    Box,
    NoAccessError,
    NoAnswerError,
    OfferGoneError,
)
from ...targets.cloud.teardown import tear_down

_MOST_REFUSALS = 12


class _TooDearError(OfferGoneError):
    pass


class _CancelledError(DdpwError):
    pass


class Acquisition:
    """The process of getting a launch's boxes: idle ones are reused, and the rest are ordered."""

    def __init__(self, launch: Launch, quotes: list[Quote], wanted: int, trials: int) -> None:
        self._launch, self._platform = launch, launch.job.platform
        self._quotes, self._wanted, self._trials = list(quotes), wanted, trials
        options = Provisioning(**self._platform.provisioning)
        self._timeout, self._boots_left = options.timeout, options.boot_tries
        self._reuse_key = reuse_key(launch)
        self._ordered: dict[Lease, Quote] = {}
        self._reasons: dict[str, list[ProviderError]] = {}
        self.ready: dict[Lease, Box] = {}

    def run(self) -> None:
        """Fill `ready` with at least one box, or raise. A sweep may get fewer than it wanted."""
        self._reuse()
        while self._order_more():
            for lease in list(self._ordered):  # They boot side by side.
                self._boot(lease)
        reasons = {name: _in_words(errors) for name, errors in self._reasons.items()}
        if not self.ready:
            raise UnschedulableError(reasons or {self._platform.target: "nothing is on offer."})
        if len(self.ready) < self._wanted:
            said = " ".join(reasons.values())
            warn(f"the sweep has {len(self.ready)} of {self._wanted} boxes. {said}")

    def rate(self, without: Lease | None = None) -> float:
        """Return the hourly price of all ready and ordered boxes, except `without`."""
        return sum(x.rate() or 0 for x in (*self.ready, *self._ordered) if x != without)

    def span(self, rate: float, boxes: int = 1, boot: float = 0) -> terms.Span:
        """Return how long the job and its boxes may last at `rate`. Raise if no budget is left."""
        leases = ledger.leases_of_job(self._launch.job)
        spent = sum(lease.cost() or 0 for lease in leases)
        span = terms.span(self._platform, -(-self._trials // boxes), rate, spent, boot)
        if span.stop <= 0:
            doubt = " That is an estimate, since a box ended unseen. --budget gives a retry more."
            raise DdpwError(
                f"The job's budget of {show_dollars(self._platform.budget)} is spent."
                + doubt * any(lease.is_estimated() for lease in leases)
            )
        return span

    def _check_is_wanted(self) -> None:
        if self._launch.end():
            raise _CancelledError(f"Job {self._launch.job.id} was cancelled.")

    def _reuse(self) -> None:
        with owned_boxes.lock:
            for lease in owned_boxes.idle(self._reuse_key)[: self._wanted]:
                with suppress(ProviderError):
                    if (box := orders.look(lease)) and box.state == RUNNING:
                        ledger.assign(lease, self._launch, lease.use())
                        self.ready[lease] = box

    def _order_more(self) -> bool:
        """Order boxes until enough are on their way. Return whether any has yet to boot."""
        while self._quotes and len(self.ready) + len(self._ordered) < self._wanted:
            quote = self._quotes[0]
            if why := terms.over_cap(self._platform, quote.offer.price, self.rate()):
                self._refused(quote, OfferGoneError(f"Another box cannot be had: {why}."))
            else:
                self._order(quote)
        return bool(self._ordered)

    def _order(self, quote: Quote) -> None:
        offer, platform = quote.offer, self._platform
        self._check_is_wanted()
        span = self.span(self.rate() + (offer.price or 0), boot=self._timeout).on(offer)
        lease = orders.new_lease(self._launch, quote, span)
        owned_boxes.take(lease, platform.idle_timeout, self._reuse_key)
        say(
            f"renting {lease.name} from {quote.credential.title}: "
            f"{market.describe(terms.need_of(platform), offer.gpu_type)}, at "
            f"{show_dollars(offer.price)} an hour."
        )
        if not offer.ends_itself:
            warn(terms.CANNOT_END_ITSELF)
        try:
            orders.place_order(lease, self._check_is_wanted)
        except ProviderError as error:
            self._give_back(lease, quote, error)
        else:
            self._ordered[lease] = quote

    def _boot(self, lease: Lease) -> None:
        def check() -> None:
            self._check_is_wanted()
            self.span(self.rate())
            if why := terms.over_cap(self._platform, lease.rate(), self.rate(without=lease)):
                quoted = show_dollars(lease.intent.offer["price"])
                raise _TooDearError(f"The box {lease.name} was quoted at {quoted}, but {why}.")

        try:
            box = boot_wait.boot(lease, self._platform, lease.intent.created + self._timeout, check)
        except ProviderError as error:
            self._boots_left -= isinstance(error, BootError)
            if self._boots_left <= 0:  # Each further try may be paid for too.
                self._quotes.clear()
            self._give_back(lease, self._ordered.pop(lease), error)
        else:
            self.ready[lease] = box
            del self._ordered[lease]
            owned_boxes.guard_exit()
            owned_boxes.beat(lease)

    def _give_back(self, lease: Lease, quote: Quote, error: ProviderError) -> None:
        if not tear_down(lease, "it could not be used") or isinstance(error, NoAnswerError):
            self._quotes.clear()  # This box may still exist, so another could be one too many.
        self._refused(quote, error)
        if self._quotes:
            say(f"{error} Going on to the next offer.")

    def _refused(self, quote: Quote, error: ProviderError) -> None:
        """Record why a quote failed, and drop it along with any that would fail the same way."""
        self._reasons.setdefault(quote.credential.name, []).append(error)
        is_general = not isinstance(error, OfferGoneError)  # Such as a bad key or no funds.
        host = quote.offer.host if isinstance(error, BootError) else ""

        def fails_too(other: Quote) -> bool:
            is_alike = is_general or bool(host and other.offer.host == host)
            return other == quote or (is_alike and other.credential == quote.credential)

        self._quotes = [other for other in self._quotes if not fails_too(other)]
        if sum(map(len, self._reasons.values())) >= _MOST_REFUSALS:
            self._quotes.clear()


def _in_words(errors: list[ProviderError]) -> str:
    is_shut_out = all(isinstance(error, NoAccessError) for error in errors)
    hint = " No offer was open to it, so check what its key is allowed to do." * is_shut_out
    return " ".join(dict.fromkeys(map(str, errors))) + hint


def reuse_key(launch: Launch) -> str:
    """Return a key that is equal for launches that may reuse each other's idle boxes."""
    own = launch.job.platform
    limits = (own.price_cap, own.budget, own.idle_timeout)
    home, need = ledger.home_of(launch), dataclasses.replace(terms.need_of(own), seconds=0)
    return repr((home, own.target, need, own.provisioning, own.interpreter, limits))
