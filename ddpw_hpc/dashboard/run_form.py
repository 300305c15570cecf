"""The form that starts a run: its choices, the plan, and the start."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ..control.config.platform_text import REPEATED, SINGLE, platform_from
from ..control.submit import dry_run, job_request, submission
from ..machine import processes
from ..spec.errors import DdpwError, UnschedulableError
from ..spec.jobspec import JobSpec, Kind
from ..spec.platform import Platform, summary
from ..spec.site import CLOUD, LOCAL, REMOTE, SLURM
from ..targets.cloud import terms
from ..targets.cloud.protocol import Offer
from .background_tasks import BackgroundTask
from .state import Dashboard, Given


def choices(dashboard: Dashboard, _: Given) -> dict[str, Any]:
    """Return what the form offers: the targets, the profiles and the help for each field."""
    configured = dashboard.config()
    targets = [LOCAL, SLURM, *configured.targets, *[REMOTE] * bool(configured.pool())]
    targets += [*configured.credentials, *[CLOUD] * bool(configured.credentials)]
    return {
        "host": processes.host(),
        "cwd": os.getcwd(),
        "targets": list(dict.fromkeys(targets)),
        "profiles": list(configured.profiles),
        "help": {flag: row[-1] for flag, row in (*SINGLE.items(), *REPEATED.items())},
    }


def _command(text: str) -> tuple[Kind, list[str]]:
    """Split a command into its kind and its words, as `ddpw run` would take them.

    Quotes are understood, but no shell sees the text.
    """
    try:
        first, *rest = shlex.split(text) or [""]
    except ValueError as error:
        raise DdpwError(f"The command cannot be split into words: {error}.") from None
    words = rest if first in ("-m", "--") else [first, *rest]
    if not words or not words[0]:
        raise DdpwError("Say what to run: SCRIPT.py ARGS, -m MODULE ARGS, or any command.")
    return "module" if first == "-m" else "script" if first.endswith(".py") else "command", words


def _spec(dashboard: Dashboard, given: Given) -> JobSpec:
    kind, words = _command(given.text("command"))
    flags: dict[str, Any] = {flag: given.text(flag).strip() or None for flag in SINGLE}
    platform = platform_from(flags | {flag: given.lines(flag) for flag in REPEATED})
    if account := given.text("account_shown"):  # No other may be billed than that of the plan.
        platform = platform.replace(provisioning=platform.provisioning | {"provider": account})
    platform = platform.replace(detach=True) if given.flag("detach") else platform
    return JobSpec(platform, kind, command=tuple(words), client=dashboard.client)


def plan(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return where the form's job would run, with its script and limits on cost. Submit nothing."""
    spec = _spec(dashboard, given)
    request, rows = job_request.check(spec), dry_run.plan(spec)
    platform, is_rented = request.spec.platform, request.kind.rented
    if not any(row["fits"] for row in rows) and platform.on_unschedulable != "queue":
        raise UnschedulableError({row["partition"] or row["target"]: row["reason"] for row in rows})
    has_script = request.kind.batch and request.places != []
    return {
        "what": f"{spec.name}: {summary(platform)}",
        "rows": rows,
        "partition": platform.partition,
        "script": dry_run.script(request.spec) if has_script else None,
        "is_rented": is_rented,
        "is_tied": request.is_tied,
        "price_cap": platform.price_cap,
        "budget": platform.budget,
        "caveat": _caveat(platform, rows) if is_rented else None,
    }


def _caveat(platform: Platform, rows: list[dict[str, Any]]) -> str | None:
    """Say how a detached job's results come back, or that its box cannot end itself."""
    if not (chosen := next((row["offer"] for row in rows if row["chosen"]), None)):
        return None
    offer = Offer(**chosen)
    if platform.detach:
        span = terms.span(platform, 1, offer.price or 0, 0).on(offer)
        return terms.collection(platform, "ID", span.stop, span.end)
    return None if offer.ends_itself else f"Beware: {terms.CANNOT_END_ITSELF}"


def start(dashboard: Dashboard, given: Given) -> BackgroundTask:
    """Submit the form's job in the background. It may rent a box only with `may_rent`."""
    spec = _spec(dashboard, given)

    def work(task: BackgroundTask) -> str:
        request = job_request.check(spec)
        if request.kind.rented:
            if not given.flag("may_rent"):
                raise DdpwError("The job would now need a rented box. Look at its plan again.")
            task.message = "Renting a box takes minutes. You may leave this page."
        task.job = submission.carry_out(request).id
        return f"Job {task.job} is submitted."

    return dashboard.tasks.start(f"Starting {spec.name}", work, once=False)
