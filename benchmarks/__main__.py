"""`make bench`, or `python -m benchmarks [NAME...]`. Run it on an otherwise idle machine."""

import importlib.metadata
import os
import platform
import sys

from tests import lab

from . import iterating, keeping, launching, metadata, remote, sweeping, training, viewing
from .harness import HEADING

LOCAL = [launching.run, launching.wrapper, launching.memory, launching.steps, launching.imports]
LOCAL += [training.trainer, keeping.keep_alive, viewing.listing, viewing.log_end]
LOCAL += [metadata.trial_calls, metadata.start_calls, metadata.quiet_calls]
LOCAL += [iterating.cold_start, iterating.restart]
ON_LAB = [launching.slurm, sweeping.trivial, sweeping.torch_trials, sweeping.hydra_multirun]
ON_LAB += [sweeping.search, sweeping.scale, remote.upload, viewing.queries]
ON_LAB += [metadata.quiet_calls_on_slurm]
ON_LAB += [iterating.held_allocation, iterating.held_from_laptop, iterating.restart_on_slurm]


def main() -> None:
    known = {benchmark.__name__: benchmark for benchmark in LOCAL + ON_LAB}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"There is no benchmark {unknown.pop()!r}. There are: {', '.join(known)}.")
    torch = importlib.metadata.version("torch")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, torch {torch}\n\n{HEADING}")
    for name in sys.argv[1:] or known:
        if known[name] in ON_LAB and not lab.is_wanted():
            print(
                f"{name} is left out: it needs the Slurm lab, so root and CLUSTER=1.",
                file=sys.stderr,
            )
            continue
        for row in known[name]():
            print(row, flush=True)


main()
