"""Asking providers what they have."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from ...spec.credential import Credential
from ...spec.errors import DdpwError
from ...spec.platform import Platform
from ...store.home import Home
from ...transport.session import side_by_side
from . import terms
from .protocol import Need, Offer, Provider
from .providers import provider_for


@dataclass(frozen=True)
class Quote:
    """An offer, together with the credential that can order it."""

    credential: Credential
    offer: Offer


def provider_of(credential: Credential, home: Home) -> Provider:
    return provider_for(credential, home.area("providers"))


def describe(need: Need, gpu_type: str | None = None) -> str:
    what = f"{need.gpus} x {gpu_type or need.gpu_type or 'GPU'}" if need.gpus else "no GPU"
    return f"{need.nodes} nodes with {what}" if need.nodes > 1 else what


def quotes(
    credentials: list[Credential], platform: Platform, home: Home
) -> tuple[list[Quote], dict[str, str]]:
    """Return the quotes within the cap, cheapest first, and why other credentials have none."""
    need = terms.need_of(platform)

    def ask(credential: Credential) -> list[Offer]:
        return provider_of(credential, home).offers(need)

    found: list[Quote] = []
    reasons = {}
    replies = side_by_side(partial(ask, credential) for credential in credentials)
    for credential, reply in zip(credentials, replies, strict=True):
        if isinstance(reply, DdpwError):
            reasons[credential.name] = str(reply)
        elif not reply:
            reasons[credential.name] = f"no capacity: nothing with {describe(need)} is on offer"
        elif fitting := [offer for offer in reply if not terms.objection(platform, offer)]:
            found += [Quote(credential, offer) for offer in fitting]
        else:
            best = min(reply, key=_price)
            why = terms.objection(platform, best)
            cause = f" ({said})" if (said := best.details.get("no_price")) else ""
            what = describe(need, best.gpu_type)
            reasons[credential.name] = f"the cheapest is {what}, and {why}{cause}"
    return sorted(found, key=lambda quote: _price(quote.offer)), reasons


def _price(offer: Offer) -> float:
    return math.inf if offer.price is None else offer.price
