"""Real probes, of this machine and of the lab."""

import importlib.metadata
import json
import os
import platform as system
import sys
import venv

import pytest

from ddpw_hpc import Platform
from ddpw_hpc.control.placement.choice import Candidate, place
from ddpw_hpc.spec.site import Site
from ddpw_hpc.targets import probe, target_named
from ddpw_hpc.targets.probe import Probe

from ..sandbox import AWKWARD, REPOSITORY

BARE = f"""
import importlib.util, json, sys
sys.path.insert(0, {str(REPOSITORY)!r})
from ddpw_hpc.spec.platform import Platform
from ddpw_hpc.spec.site import Site
from ddpw_hpc.targets import target_named
assert not importlib.util.find_spec("packaging")
target = target_named("far", Site(kind=sys.argv[1]))
print(json.dumps(target.probe(Platform(python=">=3.10"), software=False).to_json()))
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def take(kind, platform, software):
    return target_named(kind, Site(kind=kind)).probe(platform, software=software)


def bare(sandbox, kind):
    """With the standard library alone."""
    done = sandbox.run(sys.executable, "-I", "-S", "-c", BARE, kind)
    return Probe.from_json(json.loads(done.stdout))


@pytest.mark.torch
def test_this_machine(here):
    found = bare(here, "host")
    assert (found.error, found.host) == (None, os.uname().nodename)
    assert found.python == system.python_version()
    assert found.frameworks["torch"] == importlib.metadata.version("torch")
    assert found.free_cpus == found.cpus > 0 and found.memory_gb > 0
    assert take("local", Platform(), software=False).frameworks == {}


def test_the_python_that_setup_activates_is_asked_and_imports_nothing(tmp_path):
    venv.create(tmp_path / "a venv", symlinks=True)
    files = {
        "sklearn/__init__.py": "raise SystemExit",
        "scikit_learn-1.5.dist-info/METADATA": "Name: scikit-learn\nVersion: 1.5",
        "scikit_learn-1.5.dist-info/RECORD": "sklearn/__init__.py,,",
        "sklearn-0.0.dist-info/METADATA": "Name: sklearn\nVersion: 0.0",
        "loose.py": "raise SystemExit",
        "jax/data.txt": "A folder is no library.",
    }
    libraries = tmp_path / AWKWARD
    for name, text in files.items():
        (libraries / name).parent.mkdir(parents=True, exist_ok=True)
        (libraries / name).write_text(text)
    platform = Platform(
        setup=["echo chatter", "if true; then", "source ~/'a venv'/bin/activate", "fi"],
        env={"PYTHONPATH": libraries},
        frameworks="sklearn, Scikit_Learn, loose, absent",
    )
    found = take("host", platform, software=False)
    assert found.error is None
    assert found.frameworks == {"sklearn": "1.5", "Scikit_Learn": "1.5", "loose": ""}


def test_what_goes_wrong_is_the_probes_error(tmp_path, monkeypatch):
    def error(kind="host", software=True, **fields):
        return take(kind, Platform(**fields), software=software).error

    assert error(setup=["true", "echo no; false"]) == "setup command 'echo no; false' failed: no"
    assert "interpreter '~/none' failed" in error(interpreter="~/none")
    assert "is not a program" in error(interpreter="~/none", software=False)
    monkeypatch.setattr("ddpw_hpc.targets.software._TIMEOUT", 0.01)
    assert "took over" in error(setup="sleep 600")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "there is no sbatch on the PATH" in error("slurm")
    (tmp_path / "sbatch").touch(0o755)
    assert "scontrol cannot be run" in error("slurm")
    assert probe.free(Probe.failed("host", "no route")) == ""


def test_a_cluster_is_its_nodes_and_not_its_login_node(cluster):
    found = bare(cluster, "slurm")
    assert (found.error, found.cpus, found.gpus) == (None, 0, [])
    assert Probe.from_json(json.loads(json.dumps(found.to_json()))) == found
    assert probe.free(found) == "4/4 a100, 4/4 v100, 72/72 CPUs"

    def placed(found):
        platform = Platform(target="slurm", gpu_memory_gb=40, n_gpus_per_node=3)
        site = Site(gpu_memory={"a100": 80, "v100": 32})
        return place(platform, [[Candidate("slurm", platform, site, found)]])

    assert placed(found).shares[0].platform.gpu_type == "a100" and not placed(found).busy
    salloc = ["salloc", "--gpus=a100:2", sys.executable, "-I", "-S", "-c", BARE, "slurm"]
    found = Probe.from_json(json.loads(cluster.run(*salloc).stdout))
    assert probe.free(found).startswith("2/4 a100, 4/4 v100") and placed(found).busy
