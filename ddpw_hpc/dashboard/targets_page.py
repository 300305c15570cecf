"""Targets with what is free on them, and providers of rented GPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..control.admin import ssh_targets
from ..control.cloud import accounts
from ..control.placement import target_probes
from ..machine import gpu_matching
from ..spec.credential import OPTIONS
from ..spec.errors import PlatformError
from ..spec.platform import Platform
from ..targets.probe import Node, Probe
from .state import Dashboard, Given

_INTERVAL = 15.0


def _stock(nodes: Iterable[Node], machine: Probe) -> list[dict[str, Any]]:
    """Return the free and total numbers of GPUs of each type, and then of CPUs."""
    free: Counter[str] = Counter()
    total: Counter[str] = Counter()
    cpus = {"name": "CPUs", "free": machine.free_cpus, "total": machine.cpus}
    for node in (nodes := list(nodes)):
        total.update(node.gpus)
        free.update(node.free_gpus)
    for gpu in machine.gpus:
        total[gpu_matching.short_name(gpu)] += 1
        free[gpu_matching.short_name(gpu)] += not gpu.busy
    if nodes:
        cpus |= {"free": sum(n.free_cpus for n in nodes), "total": sum(n.cpus for n in nodes)}
    return [*({"name": k or "GPUs", "free": free[k], "total": n} for k, n in total.items()), cpus]


def _target(row: dict[str, Any]) -> dict[str, Any]:
    probe = Probe.from_json(row["probe"])
    # A node may be in several partitions.
    nodes = {node.name: node for partition in probe.partitions for node in partition.nodes}
    return {key: row[key] for key in ("name", "kind", "host", "labels", "error")} | {
        "stock": _stock(nodes.values(), probe),
        "partitions": [
            vars(partition)
            | {"nodes": len(partition.nodes), "stock": _stock(partition.nodes, probe)}
            for partition in probe.partitions
        ],
    }


def targets(dashboard: Dashboard, _: Given) -> list[dict[str, Any]]:
    return dashboard.shared.get(
        "targets", _INTERVAL, lambda: list(map(_target, ssh_targets.listing(dashboard.config())))
    )


def reconnect(dashboard: Dashboard, given: Given) -> None:
    """Let the next look at a target log in again, without the usual wait after a failed login."""
    platform, site = dashboard.config().apply(Platform(target=given.text("name")))
    if session := target_probes.session_for(platform, site):
        session.close()
    dashboard.shared.expire()


def providers(dashboard: Dashboard, _: Given) -> dict[str, Any]:
    """Return the options that each provider takes, and the credentials that are connected."""
    connected = dashboard.config().credentials.values()
    return {
        "options": {provider: list(options) for provider, options in OPTIONS.items()},
        "connected": [
            {"name": one.name, "provider": one.provider, "secret_ref": one.secret_ref}
            | {"error": accounts.key_problem(one)}
            for one in connected
        ],
    }


def connect(dashboard: Dashboard, given: Given) -> dict[str, str]:
    """Try an account with a provider, save its credential, and return the credential's name."""
    lines = [line.partition("=") for line in given.lines("options")]
    if not all(equals for _, equals, _ in lines):
        raise PlatformError("Each line of the options is KEY=VALUE.")
    options = {key.strip(): value.strip() for key, _, value in lines}
    provider, name, reference = (given.text(k).strip() for k in ("provider", "name", "secret_ref"))
    configured, replace = dashboard.config(), given.flag("replace")
    return {
        "name": accounts.connect(configured, provider, name, reference, options, replace=replace)
    }
