"""Measuring ours beside a peer, and saying whether the ratio meets its target."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests import lab
from tests.sandbox import Sandbox

HEADING = "| Measure | ddpw_hpc | Peer | Ratio | Target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    peer: str
    theirs: float
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        ratio, target = self.ours / self.theirs, ""
        if self.at_most is not None:
            target = f"at most {self.at_most:.3g}: {'met' if ratio <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            target = (
                f"at least {self.at_least:.3g}: {'met' if ratio >= self.at_least else 'MISSED'}"
            )
        ours, theirs = (
            f"{v:.{0 if v >= 100 else 2}f} {self.unit}".strip() for v in (self.ours, self.theirs)
        )
        return f"| {self.measure} | {ours} | {self.peer}: {theirs} | {ratio:.3f} | {target} |"


@contextmanager
def project(on_lab: bool = False) -> Iterator[Sandbox]:
    """The workloads as a user's project, with an empty job store."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(lab.running(plain=True)) if on_lab else None
        box = stack.enter_context(closing(Sandbox(root, cluster)))
        shutil.copytree(Path(__file__).with_name("workloads"), box.dir, dirs_exist_ok=True)
        box.ddpw("run", "--", "true")  # Copies and compiles our runtime, once for each install.
        yield box


def timed(box: Sandbox, *command: object) -> float:
    start = time.perf_counter()
    box.run(*command)
    return time.perf_counter() - start


def printed(box: Sandbox, *command: object) -> float:
    """The number that a workload measured itself, and printed last."""
    return float(box.run(*command).stdout.split()[-1])


def medians(
    ours: Callable[[], float], theirs: Callable[[], float], rounds: int = 3
) -> tuple[float, float]:
    """The two take turns, so that a drift in the machine's speed touches both."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    return statistics.median(a for a, _ in pairs), statistics.median(b for _, b in pairs)
