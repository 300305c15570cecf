"""Where and when a job would run. Nothing is submitted."""

from __future__ import annotations

import dataclasses
from typing import Any

from ...spec.errors import DdpwError
from ...spec.jobspec import JobSpec
from ...spec.platform import Platform
from ...spec.site import on_slurm
from ...spec.units import show_dollars
from ...store.schema import Manifest
from ...targets.remote.delivery import templates
from ...targets.slurm import preview
from ..cloud import fallback
from ..config.settings import Config
from ..placement import survey, target_probes
from ..placement.choice import Placement
from . import job_request
from .job_request import Request


def _on_slurm(request: Request, question: str, **extra: Any) -> Any:
    manifest: Manifest = job_request.imagine(request)
    session = target_probes.session_for(request.spec.platform, request.site)
    if session is None:
        return getattr(preview, question)(manifest)
    return session.ask(question, manifest=dataclasses.asdict(manifest), **extra)


def script(spec: JobSpec) -> str:
    request = (
        job_request.placed(spec) if survey.has_choice(spec.platform) else job_request.resolve(spec)
    )
    platform = request.spec.platform
    if not on_slurm(platform.target, request.site):
        raise DdpwError(
            f"The target {platform.target!r} has no Slurm, so there is no batch script."
        )
    return str(_on_slurm(request, "script", templates=templates(platform.template, ".")))


def plan(spec: JobSpec) -> list[dict[str, Any]]:
    """A row for each partition of a cluster that fits, and one for any other target."""
    configured, platform = Config.load(spec.client), spec.platform
    if not survey.has_choice(platform) and platform.target in configured.names():
        request = job_request.resolve(spec)
        is_plain = not survey.needs_looking(request.spec.platform, request.site)
        if is_plain and on_slurm(platform.target, request.site):
            return _partitions(request)
    placement = survey.survey(configured, platform)[0]
    rows = _offers(configured, platform, placement)
    is_rented = any(row["chosen"] for row in rows)
    chosen = {share.name: share for share in placement.shares if not is_rented}
    for name, note in placement.notes.items():
        refined = chosen[name].platform if name in chosen else None
        own = platform.replace(target=name, gpu_type=(refined or platform).gpu_type)
        request = job_request.resolve(dataclasses.replace(spec, platform=own))
        if on_slurm(name, request.site):
            rows += [row | {"chosen": name in chosen} for row in _partitions(request)]
        else:
            rows.append(_row(name, fits=True, chosen=name in chosen, note=note))
    return rows + [_row(name, reason=why) for name, why in placement.reasons.items()]


def _offers(configured: Config, platform: Platform, placement: Placement) -> list[dict[str, Any]]:
    """The cheapest of each credential, for the clouds that are named."""
    rows: dict[str, dict[str, Any]] = {}
    for name in filter(configured.is_cloud, (platform.target, *platform.fallback_targets)):
        from ...targets.cloud import market, terms
        from ..cloud.rental import shop

        terms.check(platform, is_sweep=False)
        quotes, reasons = shop(configured, platform, name)
        is_due = not any(row["chosen"] for row in rows.values())
        is_due &= not fallback.has_free_before(name, configured, platform, placement)
        for quote in quotes:
            offer, own = quote.offer, quote.credential.name
            what = market.describe(terms.need_of(platform), offer.gpu_type)
            note, first = f"{what}, at {show_dollars(offer.price)} an hour", quote is quotes[0]
            row = _row(own, fits=True, chosen=is_due and first, note=note, price=offer.price)
            rows.setdefault(own, row)
        rows = {own: _row(own, reason=why) for own, why in reasons.items()} | rows
    return sorted(rows.values(), key=lambda row: not row["fits"])


def _row(target: str, **fields: Any) -> dict[str, Any]:
    blank = dict.fromkeys(("partition", "start", "reason", "note", "price"))
    flags = dict.fromkeys(("fits", "chosen", "preemptible", "auto"), False)
    return {"target": target} | blank | flags | fields


def _partitions(request: Request) -> list[dict[str, Any]]:
    name = request.spec.platform.target
    offers = _on_slurm(request, "offers")
    return [_row(name, fits=bool(offer["start"]), chosen=True, **offer) for offer in offers]
