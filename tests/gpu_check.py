"""`make gpu-check`: run the tests that are marked `gpu`, and print a table for a bug report."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass

import pytest

import ddpw_hpc
from ddpw_hpc.machine import gpus

from .sandbox import REPOSITORY

SECONDS_IN_ALL, SECONDS_FOR_ONE = 420, 150
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "NOT RUN"

# It runs in another process, so that this one holds no GPU, and outlives a driver that hangs.
ASK_TORCH = """
import json, torch, torch.distributed as dist
def say(**facts): print(json.dumps(facts), flush=True)
say(torch=torch.__version__, CUDA=torch.version.cuda or "none")
if torch.version.cuda and dist.is_available() and dist.is_nccl_available():
    say(NCCL=".".join(map(str, torch.cuda.nccl.version())))
assert torch.ones(2, device="cuda").sum().item() == 2
"""


@dataclass
class Check:
    name: str
    result: str = NOT_RUN
    seconds: float = 0.0
    cause: str = "pytest stopped before this check had ended"

    def __str__(self):
        cause = " ".join(self.cause.split()).replace("|", "\\|")
        cause = cause if len(cause) <= 300 else f"{cause[:297]}..."
        return f"| {self.name} | {self.result} | {self.seconds:.1f} | {cause} |"


def cause_in(text):
    """The line that best explains a failure. The text may hold all that a command printed."""
    lines = [line for line in text.splitlines() if line.strip()] or ["It gave no reason."]
    if re.match(r"(AssertionError: )?exit -?\d+$", lines[0]):  # `Sandbox.run` says that.
        told = (line for line in lines if re.match(r"ddpw: job .*\) (failed|timed)", line))
        raised = (line for line in reversed(lines[1:]) if re.search(r"\w(Error|Exception)\b", line))
        last = lines[-2] if lines[-1].startswith("assert ") else lines[-1]
        return next(told, None) or next(raised, last)
    return lines[0]


class Table:
    """The pytest plugin that notes each check's result, and keeps the checks within their time."""

    def __init__(self, deadline, obstacle=None):
        self.checks, self._deadline, self._obstacle = {}, deadline, obstacle

    def pytest_collectreport(self, report):
        if not report.passed:
            cause = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ")
            self.checks[report.nodeid] = Check(report.nodeid, cause=cause)

    def pytest_collection_finish(self, session):
        for item in session.items:
            name = item.name.removeprefix("test_").replace("_", " ")
            self.checks[item.nodeid] = Check(name)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item):
        left = self._deadline - time.monotonic()
        if why := self._obstacle or (left < 1 and "the time for all checks was used up"):
            item.add_marker(pytest.mark.skip(reason=why))
        else:
            item.add_marker(pytest.mark.timeout(int(min(left, SECONDS_FOR_ONE))), append=False)
        return (yield)

    def pytest_runtest_logreport(self, report):
        check = self.checks[report.nodeid]
        check.seconds += report.duration
        if report.skipped:
            reason = getattr(report, "wasxfail", None)
            check.cause = report.longrepr[2].removeprefix("Skipped: ") if reason is None else reason
        elif report.failed and check.result != FAILED:
            crash = getattr(report.longrepr, "reprcrash", None)
            check.result = FAILED
            check.cause = cause_in(crash.message if crash else report.longreprtext)
        elif report.when == "call":
            check.result, check.cause = PASSED, dict(report.user_properties).get("figures", "")


def run_checks(arguments, deadline, obstacle=None):
    """Run the `gpu` tests, and return their table and whether all have passed.

    With an `obstacle`, none runs. What pytest itself prints goes to standard error.
    """
    table = Table(deadline, obstacle)
    options = ["-m", "gpu", "-q", "-rN", "--tb=short", "--continue-on-collection-errors"]
    with redirect_stdout(sys.stderr):
        status = pytest.main([*options, *map(str, arguments)], [table])
    counts = Counter(check.result for check in table.checks.values())
    summary = ", ".join(
        f"{counts[result]} {result.lower()}" for result in (PASSED, FAILED, NOT_RUN)
    )
    rows = [
        "| Check | Result | Seconds | Cause or figures |",
        "|---|---|---|---|",
        *table.checks.values(),
    ]
    passed = status == 0 and counts.keys() == {PASSED}
    return "\n".join([*map(str, rows), "", f"{summary}."]), passed


def ask_torch():
    """torch's versions, and why it cannot compute on the GPU, if it cannot."""
    facts = dict.fromkeys(["torch", "CUDA", "NCCL"], "unknown")
    try:
        done = subprocess.run([sys.executable, "-c", ASK_TORCH], capture_output=True, timeout=120)
        said, why = done.stdout, None
        if done.returncode:
            why = cause_in(f"exit {done.returncode}\n{done.stderr.decode(errors='replace')}")
    except subprocess.TimeoutExpired as error:
        said, why = error.stdout or b"", f"it gave no answer in {error.timeout:.0f} s"
    for line in re.findall(rb"^\{.*\}$", said, re.M):
        facts |= json.loads(line)
    return facts, why and f"torch cannot use the GPU: {why}"


def machine():
    cards = Counter(
        f"{gpu.name}, {gpu.memory_gb:.0f} GiB" if gpu.memory_gb else gpu.name
        for gpu in gpus.devices()
    )
    driver = "unknown"
    with suppress(Exception), gpus.nvml_session() as nvml:
        driver = os.fsdecode(nvml.nvmlSystemGetDriverVersion())
    return {
        "ddpw_hpc": ddpw_hpc.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "GPU": "; ".join(f"{count} x {card}" for card, count in cards.items()) or "unknown",
        "Driver": driver,
    }


def main():
    deadline = time.monotonic() + SECONDS_IN_ALL
    if not gpus.visible():
        sys.exit(
            f"No check was run, because this machine has no usable GPU{gpus.describe_mask()}. "
            "See whether nvidia-smi lists one."
        )
    versions, obstacle = ask_torch()
    # The other files are left alone, because some import libraries that these checks do not need.
    tests = sorted((REPOSITORY / "tests").rglob("test_*.py"))
    files = [path for path in tests if b"mark.gpu" in path.read_bytes()]
    table, passed = run_checks([*files, *sys.argv[1:]], deadline, obstacle)
    print("\n| Part | Version |\n|---|---|")
    for name, version in (machine() | versions).items():
        print(f"| {name} | {version} |")
    print(f"\n{table}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
