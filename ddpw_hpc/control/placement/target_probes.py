"""Asking targets what they have, here or over SSH."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...spec.address import Address
from ...spec.errors import DdpwError
from ...spec.platform import Platform, to_json
from ...spec.site import Site
from ...targets import target_named
from ...transport.session import Session, session, side_by_side

if TYPE_CHECKING:
    from ...targets.probe import Probe


def address_of(site: Site) -> Address:
    return Address(site.host or "", site.transport)


def session_for(platform: Platform, site: Site) -> Session | None:
    """Return the SSH session to a target, or None if the target needs no SSH."""
    return session(address_of(site), platform.interpreter) if site.host else None


def probe(platform: Platform, site: Site, *, software: bool = False) -> Probe:
    """Return a target's probe, and raise if the target cannot be reached."""
    from ...targets.probe import Probe

    if far := session_for(platform, site):
        fields = to_json(platform)
        return Probe.from_json(far.ask("probe", kind=site.kind, platform=fields, software=software))
    return target_named(platform.target, site).probe(platform, software=software)


def probe_all(targets: Sequence[tuple[Platform, Site]], *, software: bool = False) -> list[Probe]:
    """Probe all targets at once. One that cannot be reached gets a probe that says why."""
    from ...targets.probe import Probe

    found = side_by_side(partial(probe, *target, software=software) for target in targets)
    return [
        Probe.failed(site.kind, str(one)) if isinstance(one, DdpwError) else one
        for (_, site), one in zip(targets, found, strict=True)
    ]
