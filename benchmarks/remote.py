"""Submitting from the lab's laptop, beside rsync followed by `ssh sbatch`."""

import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tests import lab
from tests.laptop import Laptop
from tests.sandbox import REPOSITORY, eventually

from .harness import Row, medians, timed

_BY_HAND = (
    "rsync -az --delete --exclude .git ./ cluster:by-hand/ && "
    "ssh cluster 'cd by-hand && sbatch -o /dev/null --wrap true'"
)
_IN_A_SESSION = """
def task(): pass
if __name__ == "__main__":
    for line in sys.stdin:
        start = time.perf_counter()
        remote(task, platform=P()).submit()
        print(time.perf_counter() - start, flush=True)
"""


def _tree(laptop: Laptop, files: int) -> None:
    """Source files of 80 lines, drawn from our own."""
    sources = sorted((REPOSITORY / "ddpw_hpc").rglob("*.py"))
    lines = [line for path in sources for line in path.read_text().splitlines(True)]
    for number in range(files):
        text = "".join(random.Random(number).choices(lines, k=80))
        (laptop.dir / f"package{number // 50}").mkdir(exist_ok=True)
        (laptop.dir / f"package{number // 50}/module{number}.py").write_text(text)


def _edit(laptop: Laptop) -> None:
    eventually(lambda: not laptop.run("squeue", "-h", host="login", cwd="/").stdout)
    laptop.write("package0/module0.py", f"edited = {time.time()}\n")


def _traffic(laptop: Laptop) -> tuple[int, int, int]:
    """Of one submission: the bytes sent, the round trips and the connections."""
    for path in laptop.shared.glob("traffic-*"):
        path.unlink()
    _edit(laptop)
    laptop.ddpw("submit", "--target", "flaky", "train.py")
    rows = [path.read_text().split() for path in laptop.shared.glob("traffic-*")]
    return sum(int(row[0]) for row in rows), sum(int(row[2]) for row in rows), len(rows)


def upload() -> Iterator[Row]:
    with (
        lab.running(plain=True) as cluster,
        tempfile.TemporaryDirectory() as shared,
        closing(Laptop(Path(shared), cluster)) as laptop,
    ):
        laptop.configure(cluster={}, flaky={}).write("train.py", "print('trained')")
        laptop.ddpw("run", "train.py")  # Sends our own package, once for each version.
        few = statistics.median(_traffic(laptop)[1] for _ in range(3))
        _tree(laptop, 2000)
        first = _traffic(laptop)[0]
        later = [_traffic(laptop) for _ in range(3)]
        second, trips, connections = map(statistics.median, zip(*later, strict=True))
        yield Row("Sent after one edit", "kB", second / 1e3, "the first time", first / 1e3, 0.02)
        yield Row("Round trips, with the login, 2,000 files", "", trips, "1 file", few)
        yield Row("Connections", "", connections, "the limit", 1, 1)

        def after_an_edit(*command: object) -> float:
            _edit(laptop)
            return timed(laptop, *command)

        def by_hand() -> float:
            return after_an_edit("sh", "-c", _BY_HAND)

        submit = ("ddpw", "submit", "--target", "cluster", "train.py")
        by_hand(), after_an_edit(*submit)
        ours, theirs = medians(lambda: after_an_edit(*submit), by_hand, rounds=7)
        yield Row("`ddpw submit` after one edit", "s", ours, "rsync, `ssh sbatch`", theirs, 1)

        session = laptop.popen("python", laptop.script(_IN_A_SESSION), stdin=-1)

        def again() -> float:
            _edit(laptop)
            print(file=session.stdin, flush=True)
            return float(session.stdout.readline())

        again()
        ours, theirs = medians(again, by_hand, rounds=7)
        session.communicate()
        yield Row("`submit()` again in one process", "s", ours, "rsync, `ssh sbatch`", theirs, 1)
