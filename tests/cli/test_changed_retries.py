"""A retry can change a job's resources and take today's code, on every target."""

import json
import re

import pytest

from ..promises.test_stored_jobs import unpack

# It counts its starts in a checkpoint, and in a file beside its code.
TRAIN = """
    import os, pathlib
    counts = []
    if os.environ["RANK"] == "0":
        for folder in (os.environ["DDPW_CHECKPOINT_DIR"], os.path.dirname(__file__)):
            with open(pathlib.Path(folder, "starts.log"), "a") as file:
                file.write("x")
                counts.append(file.tell())
        print({version}, os.environ["WORLD_SIZE"], os.environ.get("MODE"), *counts)
"""


def again(sandbox, job, *flags):
    sandbox.ddpw("retry", job, *flags)
    sandbox.ddpw("wait", job)
    return sandbox.ddpw("logs", "--rank", 0, job).stdout.strip()


def change_and_refresh(sandbox, *flags):
    sandbox.write("train.py", TRAIN.format(version="'old'"))
    job = sandbox.submit(*flags, "train.py")
    sandbox.ddpw("wait", job)
    sandbox.write("helper.py", "NAME = 'new'")
    sandbox.write("train.py", TRAIN.format(version="__import__('helper').NAME"))
    assert again(sandbox, job, "--procs", 2, "--env", "MODE=a") == "old 2 a 2 2"
    assert again(sandbox, job, "--refresh") == "new 2 a 3 3"
    sandbox.write("helper.py", "NAME = 'newer'")
    return job


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--source", ".")], ids=["view", "own copy"])
def test_changes_carry_over_and_a_refresh_keeps_what_the_job_wrote(here, flags):
    job = change_and_refresh(here, *flags)
    folder = here.home / "jobs" / job
    before = sorted(folder.iterdir())
    for wrong, why in {
        "--mem=lots": "--mem",
        "--target=slurm": "cannot change the target",
        "--gpus=99": "GPU",
    }.items():
        assert why in here.ddpw("retry", job, "--refresh", wrong, code=2).stderr
    assert sorted(folder.iterdir()) == before
    here.ddpw("clean", "--yes")
    assert len(list(here.home.glob("snapshots/*"))) == 2
    assert again(here, job, "--set", "n_procs_per_node=None") == "new 1 a 4 4"
    assert here.ddpw("logs", "--attempt", 2, "--rank", 1, job).stdout == ""
    found = here.json("status", job)
    assert [(launch["changes"], launch["refreshed"]) for launch in found["launches"]] == [
        ({}, False),
        ({"n_procs_per_node": 2, "env": {"MODE": "a"}}, False),
        ({}, True),
        ({"n_procs_per_node": None}, False),
    ]
    assert re.search("Launch 2: .*n_procs_per_node=2.*refreshed code", found["explanation"])


@pytest.mark.slow
def test_the_command_in_a_message_about_time_finishes_the_job(here):
    script = "test -e again || { touch again; sleep 100; }"
    stderr = here.ddpw(
        "run", "--set", "timeout_seconds=2", "--", "sh", "-c", script, code=124
    ).stderr
    command = re.search("`(ddpw retry .*)`", stderr)[1].split()
    here.run(*command)
    found = here.wait(command[2])
    assert (found["state"], found["platform"]["timeout_seconds"]) == ("completed", 4)


@pytest.mark.slow
def test_jobs_and_sweeps_are_retried_with_changes_from_python(here):
    here.write("work.py", "import os\ndef fit(n): return n / int(os.environ['BY'])\n")
    refusal, closure, results, trials = here.python("""
        import work
        fit = remote(P(env={"BY": "0"}))(work.fit)
        job, sweep = fit.submit(6), fit.submit_map([2, 4])
        other = Job.load(job.id)
        other.wait(), sweep.wait()
        failure(lambda: job.retry(mem_per_nod=1))
        nested = remote(P())(lambda: 1).submit()
        nested.wait(), failure(lambda: nested.retry(refresh=True))
        job.retry(env={"BY": "2"}, n_procs_per_node=2)
        out(other.results())
        Path("work.py").write_text("def fit(n): return -n")
        os.chdir("/")
        out(sweep.retry_failed(refresh=True, mem_per_node=1).results())
    """)
    assert "mem_per_node" in refusal["text"] and "bytecode" in closure["text"]
    assert (results, trials) == ([3, 3], [-2, -4])


@pytest.mark.slow
def test_of_simultaneous_retries_only_the_winners_change_holds(here):
    here.write("train.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)")
    job = here.submit("train.py")
    here.ddpw("cancel", job)
    callers = [here.popen("ddpw", "retry", job, "--refresh", f"--env=WHO={n}") for n in range(3)]
    codes = [(caller.communicate(), caller.returncode)[1] for caller in callers]
    assert sorted(codes) == [0, 2, 2]
    here.write("go")
    found = here.wait(job)
    assert found["state"] == "completed" and len(found["launches"]) == 2
    assert found["platform"]["env"] == {"WHO": str(codes.index(0))}
    assert len(list(here.home.glob("jobs/*/code-*"))) == 1


@pytest.mark.slow
def test_a_change_reaches_a_job_that_a_release_stored(here):
    unpack(here)
    here.write("permit")
    here.ddpw("retry", "ranks-local", "--procs", 3)
    assert here.python("out(Job.load('ranks-local').results())") == [0, 1, 2]
    assert "older release" in here.ddpw("diff", "ranks-local", code=2).stderr
    manifests = (json.loads(path.read_text()) for path in here.home.glob("jobs/*/job.json"))
    snapshot = next(m["code"]["snapshot"] for m in manifests if m["name"] == "by-name-local")
    here.write(f"{snapshot}/model.pt")
    assert "model.pt" in here.ddpw("retry", "by-name-local", "--mem", "1G", code=2).stderr


@pytest.mark.cluster
def test_the_command_in_a_message_about_memory_finishes_the_job(cluster):
    cluster.write("hog.py", "block = b'x' * (600 << 20)")
    stderr = cluster.ddpw("run", "--mem", "300M", "hog.py", code=None).stderr
    command = re.search("`(ddpw retry .* --mem .*)`", stderr)[1].split()
    cluster.run(*command)
    assert cluster.wait(command[2])["state"] == "completed"


@pytest.mark.cluster
def test_slurm_gets_the_new_request_and_a_refusal_changes_nothing(cluster):
    job = cluster.submit("--mem", "200M", "--", "printenv", "SLURM_MEM_PER_NODE")
    cluster.ddpw("wait", job)
    cluster.ddpw("retry", job, "--partition", "nowhere", code=2)
    assert again(cluster, job, "--mem", "300M", "--time", "7m") == "300"
    launches = cluster.json("status", job)["launches"]
    assert [sorted(one["changes"]) for one in launches] == [[], ["mem_per_node", "timeout_min"]]


@pytest.mark.cluster
@pytest.mark.parametrize("target", ["cluster", "n1"])
def test_a_job_behind_ssh_is_changed_and_refreshed(laptop, target):
    laptop.configure(**{target: {}})
    job = change_and_refresh(laptop)
    assert "CPU" in laptop.ddpw("retry", job, "--cpus", 9999, "--refresh", code=2).stderr
    assert again(laptop, job) == "new 2 a 4 4"
    assert "pytest" not in laptop.json("status", job)["ran"]["software"]["libraries"]


@pytest.mark.slow
def test_a_retry_rents_a_box_for_the_changed_job(renter):
    renter.join("runpod")
    renter.write("train.py", TRAIN.format(version="'old'"))
    renter.ddpw("run", "--gpus", 1, "--device", "cpu", "train.py")
    renter.write("train.py", TRAIN.format(version="'new'"))
    assert again(renter, "train", "--procs", 2, "--env", "MODE=a", "--refresh").startswith(
        "new 2 a 2"
    )
    renter.assert_clean(rented=2)
