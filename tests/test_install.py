"""Installed outside the checkout, the package runs a job and finds its templates."""

import shutil
import sys

import pytest

from .sandbox import REPOSITORY

JOB = "import os, sys, ddpw_hpc; print(sys.prefix, os.environ['A'], ddpw_hpc.context().attempt)"


@pytest.mark.slow
def test_a_copy_installed_from_a_wheel_or_from_git_runs_a_job(here):
    """One environment serves both, since fetching the dependencies is most of the work."""
    checkout, venv = here.root / "checkout", here.root / "venv"
    shutil.copytree(
        REPOSITORY, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist")
    )
    identity = "-c user.name=test -c user.email=test@example.invalid"
    here.run("sh", "-c", f"git init -q && git add . && git {identity} commit -qm x", cwd=checkout)
    here.run(sys.executable, "-m", "build", "--outdir", here.root / "dist", checkout)
    (wheel,) = (here.root / "dist").glob("*.whl")
    here.run(sys.executable, "-m", "venv", "--without-pip", venv)
    here.write("job.py", JOB)
    pip, ddpw, metadata = ("pip", "--python", venv / "bin/python"), venv / "bin/ddpw", []
    for requirement in (wheel, f"git+file://{checkout}"):
        here.run(*pip, "install", "-q", "--no-compile", requirement)
        away = checkout.rename(here.root / "away")
        assert here.run(ddpw, "run", "--setup", "export A=1", "job.py").stdout == f"{venv} 1 0\n"
        assert "#SBATCH --nodes=2" in here.run(ddpw, "script", "--nodes", "2", "job.py").stdout
        away.rename(checkout)
        (file,) = venv.glob("lib/*/site-packages/ddpw_hpc-*/METADATA")
        metadata.append(file.read_text())
        for path in (file.parent, file.parent.with_name("ddpw_hpc")):
            shutil.rmtree(path)
        ddpw.unlink()
    assert metadata[0] == metadata[1]  # So each would have brought the same dependencies.
