"""The table of `make gpu-check` never shows a check as passed unless it ran and passed."""

import os
import re
import sys

import pytest

from .. import cpu_gpus
from ..sandbox import REPOSITORY

CHECKS = """
import time, pytest
from tests.sandbox import Sandbox
pytestmark = pytest.mark.gpu

@pytest.fixture
def untidy():
    yield
    raise OSError("cannot tidy up")

def test_good(): pass
def test_wrong(): assert 1 == 2, "a | b"
def test_skipped(): pytest.skip("the GPU is busy")
def test_expected(): pytest.xfail("a known fault")
def test_untidy(untidy): pass
def test_job(tmp_path):
    box = Sandbox(tmp_path)
    box.ddpw("run", box.write("task.py", "raise RuntimeError('no kernel image')"))
def test_stopping(): pytest.exit("enough")
def test_unreached(): pass
"""


def table_of(sandbox, seconds, *files):
    sandbox.write("pytest.ini", "[pytest]\nmarkers = gpu")
    table, passed = sandbox.python(
        f"""
        from tests.gpu_check import run_checks
        out(run_checks({files!r}, time.monotonic() + {seconds}))
        """,
        env={"PYTHONPATH": str(REPOSITORY)},
    )
    *rows, _, summary = table.splitlines()[2:]
    cells = [row[2:-2].split(" | ") for row in rows]
    return {name: f"{result}: {cause}" for name, result, _, cause in cells}, summary, passed


@pytest.mark.slow
def test_each_row_has_its_result_and_its_cause(here):
    here.write("test_checks.py", CHECKS)
    here.write("test_broken.py", "import no_such_library")
    rows, summary, passed = table_of(here, 400, "test_checks.py", "test_broken.py")
    assert rows.pop("job").endswith("raised RuntimeError: no kernel image")
    assert rows == {
        "test_broken.py": "NOT RUN: ModuleNotFoundError: No module named 'no_such_library'",
        "good": "passed: ",
        "wrong": "FAILED: AssertionError: a \\| b",
        "skipped": "NOT RUN: the GPU is busy",
        "expected": "NOT RUN: a known fault",
        "untidy": "FAILED: OSError: cannot tidy up",
        "stopping": "NOT RUN: pytest stopped before this check had ended",
        "unreached": "NOT RUN: pytest stopped before this check had ended",
    }
    assert summary == "1 passed, 3 failed, 5 not run." and not passed


@pytest.mark.slow
def test_only_checks_that_all_ran_in_time_are_a_success(here):
    here.write("test_checks.py", CHECKS)
    assert table_of(here, 400, "-k", "good")[2] and not table_of(here, 400, "-k", "absent")[2]
    rows, _, passed = table_of(here, 0, "-k", "good")
    assert rows == {"good": "NOT RUN: the time for all checks was used up"} and not passed


def test_without_a_gpu_it_says_so_and_exits_with_1(here):
    # MAKE=true spares the test the installing of dependencies.
    words = ["make", "gpu-check", "MAKE=true", f"BIN={os.path.dirname(sys.executable)}"]
    variables = {"CUDA_VISIBLE_DEVICES": "", "MAKEFLAGS": ""}
    done = here.run(*words, cwd=REPOSITORY, env=variables, code=1)
    assert "this machine has no usable GPU" in done.stderr and "passed" not in done.stdout


@pytest.mark.torch
def test_a_gpu_that_torch_cannot_use_passes_no_check(here):
    cpu_gpus.install(here).env["CUDA_VISIBLE_DEVICES"] = "GPU-aa11"  # No real card has this name.
    shown = here.run("python", "-m", "tests.gpu_check", cwd=REPOSITORY, code=1).stdout
    assert "| GPU | 1 x NVIDIA A100, 80 GiB |" in shown and "| torch | 2." in shown
    assert re.search(r"mixed precision on gpus . NOT RUN .* torch cannot use the GPU: \w", shown)
    assert "\n0 passed, 0 failed, " in shown
