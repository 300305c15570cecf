"""Ordering one box. Its lease is recorded first, so a box is found even if the reply is lost."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable
from contextlib import suppress

from ...machine import processes
from ...spec.errors import DdpwError, ProviderError
from ...spec.messages import say
from ...spec.provisioning import Provisioning
from ...store import ledger, records
from ...store.folder import Launch
from ...store.home import Home
from ...store.ledger import Grant, Intent, Lease, Use
from . import market, terms, watchdog
from .market import Quote
from .protocol import FAILED, PREFIX, Box, Need, NoAnswerError, Offer, Order, Provider

_ORDERS = 3
_LEAST_LOOKS, _MOST_LOOKS = 3, 40


def provider_of(lease: Lease) -> Provider:
    return market.provider_of(lease.intent.credential, Home(lease.path.parent.parent))


def options_of(lease: Lease) -> Provisioning:
    return records.decode(lease.intent.provisioning, Provisioning)


def offer_of(lease: Lease) -> Offer:
    return records.decode(lease.intent.offer, Offer)


def time_to_appear(lease: Lease) -> float:
    """Return the seconds for which an order that got no answer may yet be carried out."""
    return 4 * lease.intent.credential.request_timeout


def order_of(lease: Lease) -> Order:
    intent, options = lease.intent, options_of(lease)
    use, silence = lease.use(), options.heartbeat_timeout
    end, lifetime = (max(at - time.time(), 60) for at in (use.ends_at or 0, use.limit))
    first, last = options.timeout + silence, provider_of(lease).self_destruct
    startup = watchdog.script(lease.name, last, first, end, lifetime, silence)
    public = ""
    with suppress(OSError):  # The public key is not needed to delete a box.
        public = lease.key.with_suffix(".pub").read_text()
    need, offer = records.decode(intent.need, Need), offer_of(lease)
    return Order(lease.name, need, offer, public, str(lease.key), options.image, startup, lifetime)


def look(lease: Lease) -> Box | None:
    """Ask the provider about a lease's box. Return None if it is gone or was never granted."""
    grant = lease.grant()
    return provider_of(lease).box(grant.id, order_of(lease)) if grant else None


def is_gone(lease: Lease) -> bool:
    """Whether the lease is closed, or its provider says twice that the box is deleted or stopped.

    A box is not gone if the provider does not answer, or has merely lost touch with it.
    """
    with suppress(DdpwError):
        for pause in () if lease.closed() else (0, lease.intent.credential.poll_interval):
            time.sleep(pause)
            if (box := look(lease)) and box.state != FAILED:
                return False
        return True
    return False


def named(lease: Lease) -> list[Box]:
    """Return the provider's boxes that have the lease's name."""
    return [box for box in provider_of(lease).boxes() if box.name == lease.name]


def new_lease(launch: Launch, quote: Quote, span: terms.Span) -> Lease:
    """Create and commit a lease with its own SSH key. The box is not ordered yet."""
    platform, folder = launch.job.platform, ledger.home_of(launch).area(ledger.LEASES)
    lease = Lease(folder / f"{PREFIX}{os.urandom(8).hex()}")
    with records.writing(lease.path):
        lease.path.mkdir(mode=0o700)
        _write_keys(lease)
        lease.pulse.touch()
    now = time.time()
    ledger.assign(lease, launch, Use(None, now, ends_at=now + span.end, limit_at=now + span.limit))
    intent = Intent(
        created=time.time(),
        credential=quote.credential.anchored(),
        owner=processes.identify(os.getpid()),
        job=launch.job.id,
        need=dataclasses.asdict(terms.need_of(platform)),
        offer=dataclasses.asdict(quote.offer),
        provisioning=dataclasses.asdict(Provisioning(**platform.provisioning)),
    )
    records.mark(lease.doubt)
    ledger.commit(lease, intent)
    return lease


def _write_keys(lease: Lease) -> None:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    lease.key.touch(mode=0o600)
    lease.key.write_bytes(
        key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    lease.key.with_suffix(".pub").write_text(f"{public.decode()} {lease.name}")


def place_order(lease: Lease, check: Callable[[], None]) -> None:
    """Order a lease's box, and record its id.

    After an order that gets no answer, the box is looked for before it is ordered again. `check`
    is called before each order, and may raise. If this raises, the lease has to be torn down.
    """
    provider, order = provider_of(lease), order_of(lease)
    for number in range(_ORDERS):
        lease.doubt.touch()
        try:
            check()
            box_id = provider.create(order)
        except NoAnswerError as error:
            say(f"{error} Looking for {lease.name} before anything is ordered again.")
            if (found := _search(lease)) is None:
                silence = error
                continue
            box_id = found
        except DdpwError:
            if number == 0:
                lease.doubt.unlink()
                raise
            if (found := _search(lease)) is None:  # The earlier order may be what took the offer.
                raise
            box_id = found
        lease.write("box", Grant(box_id))
        if number == 0:
            lease.doubt.unlink()
        return
    raise silence


def _search(lease: Lease) -> str | None:
    """Return the id of the box with the lease's name.

    Return None only after the provider has said several times, over a while, that there is none.
    """
    patience = time_to_appear(lease)
    deadline, looks = time.monotonic() + patience, 0
    while looks < _LEAST_LOOKS or time.monotonic() < deadline:
        try:
            if boxes := named(lease):
                return boxes[0].id
        except ProviderError as error:
            raise NoAnswerError(
                f"It is not known whether {lease.name} was created, so nothing else is. {error}"
            ) from None
        looks += 1
        time.sleep(max(lease.intent.credential.poll_interval, patience / _MOST_LOOKS))
    return None
