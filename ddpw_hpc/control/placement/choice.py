"""Where a job goes: a pure function of what it asks for, and of what the probes found."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...spec.kinds import KINDS
from ...spec.messages import plural
from ...spec.platform import Platform
from .fit import Candidate, Fit, assess

__all__ = ["Candidate", "Placement", "Share", "place"]


@dataclass(frozen=True)
class Share:
    """One target's part: the job, one of its nodes, or the trials from `first` up to `stop`."""

    name: str
    platform: Platform
    first: int = 0
    stop: int = 0
    parallelism: int = 1
    """0 leaves it to the target."""


@dataclass(frozen=True)
class Placement:
    shares: list[Share]
    """None at all if no target can run it."""
    reasons: dict[str, str]
    """For each candidate that cannot."""
    busy: bool
    """Whether it will have to wait where it goes."""
    fitting: list[str]
    notes: dict[str, str] = field(default_factory=dict)
    """For each one that fits: `free`, or `busy: ` and why."""


@dataclass(frozen=True)
class _Option:
    """Targets that would run the job together."""

    fits: list[Fit]
    busy: bool


def place(
    platform: Platform,
    groups: Sequence[Sequence[Candidate]],
    trials: int | None = None,
    parallelism: int | None = None,
) -> Placement:
    """`groups` has the candidates for `target`, then those for each of `fallback_targets`."""
    alone = len({candidate.name for group in groups for candidate in group}) == 1
    options: list[_Option] = []
    reasons: dict[str, str] = {}
    notes: dict[str, str] = {}
    for group in groups:
        verdicts = {candidate.name: assess(candidate, alone=alone) for candidate in group}
        fits = [fit for fit in verdicts.values() if isinstance(fit, Fit)]
        found, refused = _options(fits, platform.n_nodes, is_sweep=trials is not None)
        options += found
        for name, verdict in (verdicts | refused).items():
            if isinstance(verdict, str):
                reasons[name] = verdict
            else:
                notes[name] = f"busy: {verdict.busy}" if verdict.busy else "free"
    # A host that is too little by itself may still be one of the hosts of `remote`.
    reasons = {name: why for name, why in reasons.items() if name not in notes}
    best = min(options, key=lambda option: option.busy, default=None)
    shares = _shares(best.fits, trials, parallelism) if best else []
    return Placement(shares, reasons, bool(best and best.busy), list(notes), notes)


def _is_host(fit: Fit) -> bool:
    return KINDS[fit.candidate.probe.kind].locks_devices


def _machines(hosts: list[Fit]) -> list[Fit]:
    """Each machine once, whatever names it has, and the free ones first."""
    distinct: dict[tuple[str, str], Fit] = {}
    for fit in sorted(hosts, key=lambda fit: fit.busy is not None):
        probe = fit.candidate.probe
        distinct.setdefault((probe.host or fit.candidate.name, probe.boot), fit)
    return list(distinct.values())


def _options(
    fits: list[Fit], nodes: int, *, is_sweep: bool
) -> tuple[list[_Option], dict[str, str]]:
    """The ways to run it in one group, in that group's order; and the hosts that are in none."""
    together = [fit for fit in fits if _is_host(fit) and (is_sweep or nodes > 1)]
    options = [_Option([fit], fit.busy is not None) for fit in fits if fit not in together]
    refused: dict[str, str] = {}
    if is_sweep and nodes > 1:
        why = f"a sweep's trials cannot span plain hosts, and these have n_nodes={nodes}"
        refused = {fit.candidate.name: why for fit in together}
    elif is_sweep and together:
        options.append(_Option(_machines(together), all(fit.busy for fit in together)))
    elif together:
        vendors = list(dict.fromkeys(fit.vendor for fit in together))
        for vendor in vendors:
            alike = [fit for fit in together if fit.vendor == vendor]
            if len(team := _machines(alike)[:nodes]) == nodes:
                options.append(_Option(team, any(fit.busy for fit in team)))
                continue
            which = f" with {vendor} GPUs" if len(vendors) > 1 else ""
            names = ", ".join(fit.candidate.name for fit in team)
            why = (
                f"{nodes} nodes asked for, and only {plural(len(team), 'host')}{which} "
                f"{'fits' if len(team) == 1 else 'fit'} ({names})"
            )
            refused |= {fit.candidate.name: why for fit in alike}
    return sorted(options, key=lambda option: min(map(fits.index, option.fits))), refused


def _shares(fits: list[Fit], trials: int | None, parallelism: int | None) -> list[Share]:
    if trials is None:
        return [Share(fit.candidate.name, fit.platform) for fit in fits]
    if not _is_host(fits[0]) or not trials:
        return [Share(fits[0].candidate.name, fits[0].platform, 0, trials, parallelism or 0)]
    total = min(sum(fit.capacity for fit in fits), parallelism or trials, trials)
    if total < len(fits):
        fits = sorted(fits, key=lambda fit: (fit.busy is not None, -fit.capacity))[:total]
    widths = _apportion(total, [fit.capacity for fit in fits])
    bounds = [trials * done // total for done in itertools.accumulate(widths, initial=0)]
    return [
        Share(fit.candidate.name, fit.platform, first, stop, width)
        for fit, width, (first, stop) in zip(fits, widths, itertools.pairwise(bounds), strict=True)
    ]


def _apportion(total: int, capacities: list[int]) -> list[int]:
    """One each, and then each further one to the host that it leaves least full."""
    widths = [1] * len(capacities)
    for _ in range(total - len(widths)):
        widths[min(range(len(widths)), key=lambda i: (widths[i] + 1) / capacities[i])] += 1
    return widths
