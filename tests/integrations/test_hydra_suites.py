"""Hydra's own tests for launchers, imported from its package."""

import os

import pytest
from hydra.core.plugins import Plugins
from hydra.test_utils import launcher_common_tests as suites

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def plugins():
    """Each test restores Hydra's state, which has to hold the plugins' configs by then."""
    Plugins.instance()


@pytest.fixture(autouse=True)
def in_a_project(here, monkeypatch):
    """The suites launch from this process, so it takes the sandbox's place and variables."""
    monkeypatch.chdir(here.dir)
    for name in os.environ.keys() - here.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in here.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def launcher_name():
    return "ddpw"


class TestLauncher(suites.LauncherTestSuite):
    @pytest.fixture
    def overrides(self):
        return []


class TestBatches(suites.BatchedSweeperTestSuite):
    @pytest.fixture
    def overrides(self):
        return ["hydra.sweeper.max_batch_size=2"]


@pytest.mark.parametrize("task_launcher_cfg, extra_flags", [({}, ["-m", "hydra/launcher=ddpw"])])
class TestApps(suites.IntegrationTestSuite):
    pass
