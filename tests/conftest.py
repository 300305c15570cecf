import functools
import gc
import os
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import settings

from ddpw_hpc.machine import gpus

from . import lab as labs
from .laptop import Laptop
from .renter import Renter
from .sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")

# Collecting garbage is a large part of what importing torch and the tests costs each worker.
gc.set_threshold(100_000)

# A shell starts background jobs with SIGINT ignored, which the tests' commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


_NEED_AN_EMPTY_HOME = {
    "store",
    "promises",
    "test_config.py",
    "test_containers.py",
    "test_faults.py",
}
"""The tests that clean, mount or replace the home, or that show only its folder to a container."""


@functools.cache
def _has_gpu():
    return bool(gpus.visible())


def _mostly_waits(item):
    return (
        item.path.name in ("test_faults.py", "test_signals.py", "test_cost_safety.py")
        or "private_cluster" in item.fixturenames
    )


def _is_quick(item):
    return not {"cluster", "torch", "slow"} & {mark.name for mark in item.iter_markers()}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "plain_lab", "any_site", "private_cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.cluster)
    # Spread over the first three quarters, these wait while others compute, and none comes last.
    waiting = [item for item in items if _mostly_waits(item)]
    items[:] = [item for item in items if not _mostly_waits(item)]
    step = 3 * len(items) // (4 * len(waiting) + 1) + 1
    for position, item in enumerate(waiting):
        items.insert(position * step, item)
    # Quick tests come last, so that no core is idle while another finishes a long one.
    items.sort(key=lambda item: item.path.parent.name == "cli" and _is_quick(item))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster") and not labs.is_wanted():
        pytest.skip(labs.HOW_TO_RUN)
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("live") and not os.environ.get("DDPW_LIVE_TARGET"):
        pytest.skip("rents a real box: set DDPW_LIVE_TARGET to a configured provider")


@pytest.fixture(scope="session")
def test_folders(tmp_path_factory):
    """The folder above every `tmp_path` of this process, opened to the lab's user."""
    folder = tmp_path_factory.getbasetemp()
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def lab(test_folders):
    """One for each test process, so a test has the cluster to itself."""
    with labs.running([test_folders]) as started:
        yield started


@pytest.fixture(scope="session")
def plain_lab():
    """The oldest Slurm that we test, without cgroups. It signals every process of a job."""
    with labs.running(plain=True, accounting=False) as started:
        yield started


def _sharing_runtimes(sandbox, request):
    """Spare a test the half second in which a new home gets its copy of ddpw_hpc."""
    if not _NEED_AN_EMPTY_HOME & {*request.path.parts[-2:]}:
        shared = request.getfixturevalue("test_folders") / f"runtimes-{sandbox.target}"
        shared.mkdir(exist_ok=True)
        if sandbox.lab:
            sandbox.lab.hand_over(shared)
        sandbox.home.mkdir(mode=0o700)
        (sandbox.home / "runtimes").symlink_to(shared)
    return closing(sandbox)


@pytest.fixture
def here(tmp_path, request):
    with _sharing_runtimes(Sandbox(tmp_path), request) as sandbox:
        yield sandbox


@pytest.fixture
def cluster(tmp_path, lab, request):
    with _sharing_runtimes(Sandbox(tmp_path, lab), request) as sandbox:
        yield sandbox
        sandbox.run("/usr/bin/scancel", f"--user={lab.user}")


@pytest.fixture
def plain_cluster(tmp_path, plain_lab):
    with closing(Sandbox(tmp_path, plain_lab)) as sandbox:
        yield sandbox
        sandbox.run("/usr/bin/scancel", "--user=root")


@pytest.fixture(params=["cluster", "plain_cluster"])
def any_site(request):
    """The same test with and without cgroups."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def laptop(tmp_path, lab):
    with closing(Laptop(tmp_path, lab)) as sandbox:
        yield sandbox


@pytest.fixture
def renter(tmp_path):
    with closing(Renter(tmp_path)) as sandbox:
        yield sandbox


@pytest.fixture
def private_cluster(tmp_path, test_folders):
    """Starts a lab that the test may wreck. It takes the options of `lab.running`."""
    with ExitStack() as stack:

        def start(**options):
            lab = stack.enter_context(labs.running([test_folders], **options))
            root = lab.path / "home/work" if options.get("caching") else tmp_path
            root.mkdir(exist_ok=True)
            return Sandbox(root, lab)

        yield start


@pytest.fixture(params=["here", pytest.param("cluster", marks=pytest.mark.cluster)])
def anywhere(request):
    """The same test on this machine and on Slurm."""
    return request.getfixturevalue(request.param)
