"""Jobs and checkpoints that a release stored run again. `record_jobs.py` wrote the archive."""

import json
import sys
from pathlib import Path

import pytest

from ddpw_hpc.store import runtime
from ddpw_hpc.store.home import Home

RECORDED_WITH = (3, 11)


def unpack(sandbox, own_runtime=True):
    """Give the stored jobs to a sandbox's user, as if that user had submitted them.

    A job runs again on the copy of ddpw_hpc that was stored with it. Without `own_runtime`, it
    gets today's code instead, as it does when it is sent to a new rented box.
    """
    sandbox.run("tar", "-xf", Path(__file__).with_name("format_1_jobs.tar.xz"), cwd=sandbox.root)
    for path in sandbox.home.glob("jobs/*/job.json"):
        text = path.read_text().replace("/home/user/venv/bin/python", sys.executable)
        manifest = json.loads(text.replace("/home/user", str(sandbox.root)))
        if not own_runtime:
            manifest["runtime"] = str(runtime.freeze(Home(sandbox.home)))
        path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("own_runtime", [True, False], ids=["stored runtime", "today's runtime"])
@pytest.mark.slow
def test_stored_payloads_and_failed_trials_run_again(anywhere, own_runtime):
    unpack(anywhere, own_runtime)
    anywhere.write("permit")
    anywhere.write("shapes.py", "raise ImportError('edited since the submission')")
    names = [f"{name}-{anywhere.target}" for name in ("by-name", "ranks", "sweep", "by-value")]
    for name in [*names, "with_handles"]:
        anywhere.ddpw("retry", name)
    by_name, ranks, sweep, handles = anywhere.python(
        """
        out(Job.load(sys.argv[1]).result())
        out(Job.load(sys.argv[2]).results())
        out([Sweep.load(sys.argv[3]).results(), Sweep.load(sys.argv[3])[1].logs()])
        out(Job.load("with_handles").result() == (Job.load("unpicklable").id, 2))
        """,
        *names,
    )
    assert (by_name, ranks, handles) == ([90, 4, 1], [0, 1], True)
    assert sweep == [[[0, 0], [10, 1], [20, 0], [30, 1]], "trial 1\n"]
    by_value = anywhere.ddpw("result", names[3], code=None)
    if sys.version_info[:2] == RECORDED_WITH:
        assert by_value.stdout == "21\n"
    else:
        assert "sent as bytecode for Python 3.11" in by_value.stderr


def test_stored_failures_keep_their_causes(here):
    unpack(here)
    *jobs, trial = here.python("""
        class Refusal(Exception): pass
        for name in ("by-name-local", "by-name-slurm", "unpicklable", "keep-alive", "disk-full"):
            failure(Job.load(name).result)
        failure(Sweep.load("sweep-local")[3].result)
    """)
    local, slurm, result, keep_alive, disk = (job["cause"] for job in jobs)
    assert local == slurm == trial["cause"] == "Refusal('no permit', 7)"
    assert result.startswith("ResultError(") and "(a generator) cannot be pickled" in result
    assert (keep_alive, disk) == ("KeepAliveError('as stored')", "DiskFullError('as stored')")
    assert "in need_permit" in jobs[0]["traceback"]


@pytest.mark.torch
def test_a_stored_checkpoint_resumes_to_the_weights_of_an_uninterrupted_run(here):
    unpack(here)
    assert "at step 7" in here.run("python", "fit.py", 15, "resumed", "halfway").stdout
    halfway, whole, resumed = (
        json.loads((here.dir / f"{name}.json").read_text())
        for name in ("halfway", "whole", "resumed")
    )
    # Another processor may round differently from the one that the archive was written on.
    assert resumed["weights"] == pytest.approx(whole["weights"], abs=1e-5)
    assert resumed["losses"] == pytest.approx(whole["losses"], abs=1e-5)
    assert halfway["weights"] != pytest.approx(whole["weights"], abs=1e-2)
