"""Listing many jobs, reading a large log, and many views at once."""

import os
import pty
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.dashboard.client import Server, network_of
from tests.sandbox import Sandbox

from .harness import Row, medians, printed, project, timed

_PEAK = (
    "import resource as r, subprocess as s, sys; "
    "s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1000)"
)


def _filled(box: Sandbox, count: int) -> Sandbox:
    (first,) = box.jobs()
    for number in range(count - 1):
        shutil.copytree(first, first.with_name(f"copy{number:06}"), copy_function=shutil.copy)
    box.ddpw("ls")
    return box


def _first_page(server: Server) -> float:
    time.sleep(1.5)  # Past the server's cache.
    start = time.perf_counter()
    server.get("jobs")
    return 1000 * (time.perf_counter() - start)


def listing() -> Iterator[Row]:
    with project() as few, project() as many:
        _filled(few, 100), _filled(many, 10_000)
        ours, theirs = medians(
            lambda: timed(many, "ddpw", "ls"), lambda: timed(few, "ddpw", "ls"), 9
        )
        yield Row("`ddpw ls`, 10,000 jobs", "s", ours, "our 100", theirs, 2)
        large, small = Server(many), Server(few)
        ours, theirs = medians(lambda: _first_page(large), lambda: _first_page(small), 9)
        yield Row("The dashboard's first page, 10,000 jobs", "ms", ours, "our 100", theirs, 2)


def log_end() -> Iterator[Row]:
    with project() as box:
        (job,) = box.jobs()
        with open(job / "launch-0/attempt-0/rank-0.log", "wb") as log:
            for _ in range(2000):
                log.write(b"step 12345: loss 0.123456, lr 0.001000.\n" * 25_000)
        peak = printed(box, "python", "-c", _PEAK, "ddpw", "logs", "-n", "1000", job.name)
        yield Row("Memory of `ddpw logs -n 1000`, a 2 GB log", "MB", peak, "the limit", 100, 1)
        server = Server(box)
        server.get(f"jobs/{job.name}/log")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1000
        yield Row("Memory of the dashboard, showing its end", "MB", peak, "the limit", 100, 1)


def _queries(box: Sandbox, tops: int, tabs: int) -> int:
    """In 40 s, for a new job that waits."""
    job = box.submit("--set", "slurm_additional_parameters.hold=true", "--", "true")
    asked = box.write("asked")
    with ExitStack() as stack:
        terminal, own = pty.openpty()
        stack.callback(os.close, terminal), stack.callback(os.close, own)
        os.set_blocking(terminal, False)
        views = [box.popen("ddpw", "top", stdout=own) for _ in range(tops)]
        server, deadline = Server(box), time.monotonic() + 40
        with network_of(box.lab, "login"):
            while time.monotonic() < deadline:
                for _ in range(tabs):
                    server.get("jobs"), server.get(f"jobs/{job}")
                with suppress(BlockingIOError):
                    while os.read(terminal, 1 << 16):
                        pass
                time.sleep(1)
        count = len(asked.read_text().split())
        server.stop()
        for pid in box.processes("bin/ddpw top"):
            os.kill(pid, signal.SIGINT)
        for view in views:
            view.wait()
    box.ddpw("cancel", job)
    return count


def queries() -> Iterator[Row]:
    with project(on_lab=True) as box:
        for program in ("squeue", "sacct"):
            box.shadow(program, f'echo {program} >>{box.dir}/asked; exec /usr/bin/{program} "$@"')
        many, one = _queries(box, tops=5, tabs=10), _queries(box, tops=0, tabs=1)
        yield Row("Slurm queries in 40 s, 5 `ddpw top` and 10 tabs", "", many, "our 1 tab", one)
        yield Row("The same", "", many, "one for each 5 s", 8, 1)
