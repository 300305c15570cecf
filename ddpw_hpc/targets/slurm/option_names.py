"""The names of sbatch's options."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterable
from pathlib import Path

from ...spec.checks import option_name
from ...spec.errors import did_you_mean
from ...spec.messages import warn

SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses",
    "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit",
    "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
# These take no value, or an optional one that must follow an `=`.
BARE = frozenset({
    "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill",
    "no-requeue", "oom-kill-step", "overcommit", "oversubscribe", "parsable", "propagate", "quiet",
    "reboot", "requeue", "spread-job", "stepmgr", "test-only", "use-min-nodes", "verbose", "wait",
})  # fmt: skip


@functools.cache
def _names() -> frozenset[str]:
    # Read as data: importing simple-slurm would call logging.basicConfig().
    spec = importlib.util.find_spec("simple_slurm")
    listed = (
        Path(spec.origin).with_name("arguments.txt").read_text() if spec and spec.origin else ""
    )
    names = (option_name(line.partition(",")[0]) for line in listed.split())
    return frozenset({*names, *SHORT.values(), *BARE, "tasks-per-node"})


def is_known(name: str) -> bool:
    return name in _names()


def full_name(spelt: str) -> str:
    """Return the option that `spelt` abbreviates, or else `spelt` itself.

    sbatch accepts any prefix that only one option has.
    """
    longer = [name for name in _names() if name.startswith(spelt)]
    return longer[0] if len(longer) == 1 and not is_known(spelt) else spelt


def warn_of_misspellings(keys: Iterable[str]) -> None:
    """Warn of keys that look like misspelt options. It is no error, because sites add options."""
    for key in keys:
        name = full_name(option_name(key))
        if not is_known(name) and (hint := did_you_mean(name, sorted(_names()), cutoff=0.75)):
            warn(f"sbatch has no option {key!r}, unless this site adds it.{hint}")
