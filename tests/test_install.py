"""Installed outside the checkout, the package runs a job and finds its templates."""

import shutil
import sys

import pytest

from .sandbox import REPOSITORY


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_job(here, origin):
    checkout, venv = here.root / "checkout", here.root / "venv"
    shutil.copytree(
        REPOSITORY, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist")
    )
    if origin == "wheel":
        here.run(sys.executable, "-m", "build", "--outdir", here.root / "dist", checkout)
        (requirement,) = (here.root / "dist").glob("*.whl")
    else:
        identity = "-c user.name=test -c user.email=test@example.invalid"
        here.run(
            "sh", "-c", f"git init -q && git add . && git {identity} commit -qm test", cwd=checkout
        )
        requirement = f"git+file://{checkout}"
    here.run(sys.executable, "-m", "venv", "--without-pip", venv)
    here.run("pip", "--python", venv / "bin/python", "install", "-q", "--no-compile", requirement)
    shutil.rmtree(checkout)
    here.write(
        "job.py",
        "import os, sys, ddpw_hpc; print(sys.prefix, os.environ['A'], ddpw_hpc.context().attempt)",
    )
    assert (
        here.run(venv / "bin/ddpw", "run", "--setup", "export A=1", "job.py").stdout
        == f"{venv} 1 0\n"
    )
    assert (
        "#SBATCH --nodes=2"
        in here.run(venv / "bin/ddpw", "script", "--nodes", "2", "job.py").stdout
    )
