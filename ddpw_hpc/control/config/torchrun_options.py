"""torchrun's options, and the Platform fields that do what they do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...spec import checks
from ...spec.errors import PlatformError

SWITCHES = ("standalone", "no-python", "run-path", "virtual-local-rank")
"""The options that take no value, apart from `--module`."""
OTHER_NAMES = {
    "-r": "redirects",
    "-t": "tee",
    "--nnode": "nnodes",
    "--nproc": "nproc-per-node",
}
"""The short options, and the abbreviations that are in common use."""
_ONE_RANKS_LOG = "`ddpw logs ID --rank R` prints one rank's log."
# These change how torchrun reports or tidies up, so a job without them computes the same.
_WITHOUT_EFFECT = {
    "redirects": "Each rank's log is both kept and shown. `ddpw submit` shows none.",
    "local-ranks-filter": _ONE_RANKS_LOG,
    "duplicate-stdout-filters": "Search the output of `ddpw logs ID`.",
    "duplicate-stderr-filters": "Search the output of `ddpw logs ID`.",
    "logs-specs": _ONE_RANKS_LOG,
    "event-log-handler": "`ddpw status ID` shows what happened to a job.",
    "signals-to-handle": "On Slurm, ddpw passes every signal on to the ranks.",
    "shutdown-timeout": "To save before a time limit, use should_stop() and stop_notice.",
}
_IMPOSSIBLE = {
    "role": "Every rank has the role 'default'. Pass a name with --env.",
    "local-addr": "Use --master-addr, or master_interface in the target.",
    "virtual-local-rank": "Each rank sees all of its node's GPUs. Use the one in $DDPW_DEVICE.",
}
_DEFAULTS = {"role": "default", "redirects": "0", "event-log-handler": "null"}
_SAME = {
    "master-addr": "master_addr",
    "master-port": "master_port",
    "start-method": "spawn_method",
    "log-dir": "console_logs",
}
NAMES = (
    *("nnodes", "nproc-per-node", "node-rank", "max-restarts", "numa-binding"),
    *("rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf", "monitor-interval", "tee"),
    *dict.fromkeys((*SWITCHES, *_SAME, *_WITHOUT_EFFECT, *_IMPOSSIBLE)),
)


def fields(given: Mapping[str, str]) -> dict[str, Any]:
    """Return the Platform fields for these options, other than the numbers of nodes and ranks."""
    found: dict[str, Any] = {field: given[name] for name, field in _SAME.items() if name in given}
    # Only the static backend makes its endpoint the place where the ranks meet.
    if given.get("rdzv-backend", "static") == "static" and (
        endpoint := re.fullmatch(r"\[?(.+?)\]?:([1-9][0-9]*)", given.get("rdzv-endpoint", ""))
    ):
        found |= {"master_addr": endpoint[1], "master_port": endpoint[2]}
    if "standalone" in given or found.get("master_port") == "0":
        found.pop("master_port", None)
    if restarts := checks.whole(0)("--max-restarts", given.get("max-restarts", 0)):
        found["retry"] = {
            "max_attempts": restarts + 1,
            "on": ["worker_lost", "preempted", "failed"],
        }
    if "numa-binding" in given:
        found["bind_cpus"] = True
    return found


def _objections(given: Mapping[str, str], table: Mapping[str, str], verdict: str) -> list[str]:
    return [
        f"torchrun's --{name} {verdict}. {advice}"
        for name, advice in table.items()
        if name in given and given[name] != _DEFAULTS.get(name)
    ]


def without_effect(given: Mapping[str, str]) -> list[str]:
    """Return a message for each option that is not honoured, and that no rank could notice."""
    return _objections(given, _WITHOUT_EFFECT, "has no effect")


def impossible(given: Mapping[str, str]) -> list[str]:
    """Return a message for each option without which the ranks would behave differently."""
    return _objections(given, _IMPOSSIBLE, "cannot be honoured")


def node_count(text: str) -> int:
    """Return the number that `--nnodes` gives, and refuse a range."""
    least, _, most = text.partition(":")
    count: int = checks.whole(1)("--nnodes", least)
    if most and checks.whole(count)("The upper end of --nnodes", most) != count:
        raise PlatformError(
            f"--nnodes {text} asks for elastic membership, and a job has a fixed number of nodes. "
            f"Use --nnodes {most}, with --max-restarts to continue after a lost node."
        )
    return count
