"""Platform's fields as flags of your own script. `Platform.from_args` reads them back."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Iterable
from typing import Any

from .spec.errors import DdpwError, did_you_mean
from .spec.platform import ARGUMENT_PREFIX

__all__ = ["inject_platform_args"]


class _UnknownFlagError(DdpwError, KeyError):
    """`include` names a field that has no flag."""

    def __str__(self) -> str:
        return str(self.args[0])


def _number_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


_FLAGS: dict[str, dict[str, Any]] = {
    "device": {
        "type": str.lower,
        "choices": ["auto", "cpu", "gpu", "mps", "slurm"],
        "default": "auto",
    },
    "n_nodes": {"type": int, "default": 1, "help": "how many nodes"},
    "n_gpus_per_node": {"type": int, "help": "GPUs on each node"},
    "n_cpus_per_node": {"type": int, "help": "CPUs on each node"},
    "mem_per_node": {"type": _number_or_text, "help": "memory on each node: GiB, or such as 512M"},
    "partition": {"help": "the Slurm partition"},
    "timeout_min": {"type": _number_or_text, "help": "the time limit: minutes, or such as 4h"},
    "seed": {"type": int, "default": 1889, "help": "for random, numpy and torch"},
    "master_addr": {"help": "where ranks reach the first node"},
    "master_port": {"help": "the rendezvous port"},
    "console_logs": {"help": "a folder for a copy of the logs"},
    "verbose": {"action": BooleanOptionalAction, "default": True, "help": "announce jobs"},
}
# These are added only if `include` names them, because they could clash with a script's own.
_OPTIONAL_FLAGS: dict[str, dict[str, Any]] = {
    "n_procs_per_node": {"type": int, "help": "ranks on each node"},
    "name": {"help": "the job's name"},
    "target": {"help": "local, slurm, allocation or a configured target"},
    "account": {"help": "the Slurm account"},
    "qos": {"help": "the Slurm quality of service"},
    "constraint": {"help": "features that the nodes must have"},
    "gpu_type": {"help": "the kind of GPU"},
    "bind_cpus": {"action": BooleanOptionalAction, "help": "give each rank cores of its own"},
}


def inject_platform_args(
    parser: ArgumentParser,
    *,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
) -> ArgumentParser:
    """Add flags such as `--n-gpus-per-node`, stored as `args.platform_n_gpus_per_node`."""
    known, left_out = _FLAGS | _OPTIONAL_FLAGS, set(exclude or ())
    fields = list(_FLAGS if include is None else include)
    for field in fields:
        if field not in known:
            hint = did_you_mean(field, known) or f" There are: {', '.join(known)}."
            raise _UnknownFlagError(f"There is no platform flag for {field!r}.{hint}")
    group = parser.add_argument_group("platform")
    for field in fields:
        if field not in left_out:
            flag = f"--{field.replace('_', '-')}"
            group.add_argument(flag, dest=ARGUMENT_PREFIX + field, **known[field])
    return parser
