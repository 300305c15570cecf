"""Choosing where a job goes, as a pure function of what it asks for and what the probes found."""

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
    """How many trials run at once. 0 leaves that to the target."""


@dataclass(frozen=True)
class Placement:
    """The choice of targets for a job, with what was found about each candidate."""

    shares: list[Share]
    """What each chosen target gets. It is empty if no target can run the job."""
    reasons: dict[str, str]
    """For each candidate that cannot run the job, the reason."""
    busy: bool
    """Whether the job will have to wait on the chosen targets."""
    fitting: list[str]
    notes: dict[str, str] = field(default_factory=dict)
    """For each candidate that fits, `free`, or `busy: ` and the reason."""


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
    """Choose the first targets that fit and are free, or else the first that fit.

    `groups` has the candidates for `target`, then those for each of `fallback_targets`.
    """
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
    # A host that is refused by itself may still fit as one of the hosts of `remote`.
    reasons = {name: why for name, why in reasons.items() if name not in notes}
    best = min(options, key=lambda option: option.busy, default=None)
    shares = _shares(best.fits, trials, parallelism) if best else []
    return Placement(shares, reasons, bool(best and best.busy), list(notes), notes)


def _is_host(fit: Fit) -> bool:
    return KINDS[fit.candidate.probe.kind].locks_devices


def _machines(hosts: list[Fit]) -> list[Fit]:
    """Return one fit for each machine, however many names it has, with the free ones first."""
    distinct: dict[tuple[str, str], Fit] = {}
    for fit in sorted(hosts, key=lambda fit: fit.busy is not None):
        probe = fit.candidate.probe
        distinct.setdefault((probe.host or fit.candidate.name, probe.boot), fit)
    return list(distinct.values())


def _options(
    fits: list[Fit], nodes: int, *, is_sweep: bool
) -> tuple[list[_Option], dict[str, str]]:
    """Return the ways to run the job in one group, in order, and why other hosts are refused."""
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
    """Divide `total` among hosts: one each, then each further one to the host left least full."""
    widths = [1] * len(capacities)
    for _ in range(total - len(widths)):
        widths[min(range(len(widths)), key=lambda i: (widths[i] + 1) / capacities[i])] += 1
    return widths
