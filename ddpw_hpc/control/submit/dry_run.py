"""Where and when a job would run. Nothing is submitted."""

from __future__ import annotations

import dataclasses
from typing import Any

from ...spec.errors import DdpwError
from ...spec.jobspec import JobSpec
from ...spec.platform import Platform
from ...spec.units import show_dollars
from ...targets import batch_target
from ...targets.remote.delivery import templates
from ..bundle import freezing, project_code
from ..cloud import fallback
from ..config.settings import Config
from ..placement import survey, target_probes
from ..placement.choice import Placement
from . import job_request
from .job_request import Request


def _ask_scheduler(request: Request, question: str, **extra: Any) -> Any:
    """Call the BatchTarget method named `question`, here or at the far end."""
    manifest, platform = job_request.draft_manifest(request), request.spec.platform
    session = target_probes.session_for(platform, request.site)
    if session is None:
        return getattr(batch_target(platform.target, request.site), question)(manifest)
    return session.ask(question, manifest=dataclasses.asdict(manifest), **extra)


def _request(spec: JobSpec) -> Request:
    has_choice = survey.has_choice(spec.platform)
    return job_request.placed(spec) if has_choice else job_request.resolve(spec)


def script(spec: JobSpec) -> str:
    """Return the batch script that the job would be submitted with."""
    request = _request(spec)
    platform = request.spec.platform
    if not request.kind.batch:
        raise DdpwError(
            f"The target {platform.target!r} has no Slurm, so there is no batch script."
        )
    return str(_ask_scheduler(request, "script", templates=templates(platform.template, ".")))


def files(spec: JobSpec) -> list[tuple[str, str, str]]:
    """Return each path of the job's project, whether it is frozen, linked or left out, and why."""
    request = _request(spec)
    spec, away = request.spec, request.places is not None or request.kind.rented
    draft = project_code.for_command(spec, away=away)
    draft = dataclasses.replace(draft, keys=request.configured.key_files)
    selected = freezing.select(draft, spec, request.store, away=away)
    return freezing.rows(selected, away=away) if selected else []


def plan(spec: JobSpec, *, has_task: bool = True) -> list[dict[str, Any]]:
    """Return a row for each partition of a cluster that fits, and one for each other target.

    Like a submission, it raises if the script, the module or the program is missing.
    """
    rows = _rows(spec)
    chosen = next((row["target"] for row in rows if row["fits"] and row["chosen"]), None)
    if has_task and chosen:
        own = dataclasses.replace(spec, platform=spec.platform.replace(target=chosen))
        request = job_request.resolve(own)
        away = request.places is not None or request.kind.rented
        project_code.for_command(request.spec, away=away)
    return rows


def _rows(spec: JobSpec) -> list[dict[str, Any]]:
    configured, platform = Config.load(spec.client), spec.platform
    if not survey.has_choice(platform) and platform.target in configured.names():
        request = job_request.resolve(spec)
        is_plain = not survey.needs_probe(request.spec.platform, request.site)
        if is_plain and request.kind.batch:
            return _partitions(request)
    placement = survey.survey(configured, platform)[0]
    rows = _offers(configured, platform, placement)
    is_rented = any(row["chosen"] for row in rows)
    chosen = {share.name: share for share in placement.shares if not is_rented}
    for name, note in placement.notes.items():
        refined = chosen[name].platform if name in chosen else None
        own = platform.replace(target=name, gpu_type=(refined or platform).gpu_type)
        request = job_request.resolve(dataclasses.replace(spec, platform=own))
        if request.kind.batch:
            rows += [row | {"chosen": name in chosen} for row in _partitions(request)]
        else:
            rows.append(_row(name, fits=True, chosen=name in chosen, note=note))
    return rows + [_row(name, reason=why) for name, why in placement.reasons.items()]


def _offers(configured: Config, platform: Platform, placement: Placement) -> list[dict[str, Any]]:
    """Return a row with the cheapest offer of each credential, for the clouds that are named."""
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
            note = f"{what}, at {show_dollars(offer.price)} an hour from {quote.credential.title}"
            first = quote is quotes[0]
            row = _row(own, fits=True, chosen=is_due and first, note=note, price=offer.price)
            rental = {"account": quote.credential.title, "offer": dataclasses.asdict(offer)}
            rows.setdefault(own, row | rental)
        rows = {own: _row(own, reason=why) for own, why in reasons.items()} | rows
    return sorted(rows.values(), key=lambda row: not row["fits"])


def _row(target: str, **fields: Any) -> dict[str, Any]:
    blank = dict.fromkeys(("partition", "start", "reason", "note", "price", "account", "offer"))
    flags = dict.fromkeys(("fits", "chosen", "preemptible", "auto"), False)
    return {"target": target} | blank | flags | fields


def _partitions(request: Request) -> list[dict[str, Any]]:
    name = request.spec.platform.target
    estimates = _ask_scheduler(request, "plan")
    return [_row(name, fits=bool(row["start"]), chosen=True, **row) for row in estimates]
