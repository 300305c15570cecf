"""Two operations on one job at the same moment: the work runs once, and a cancel ends all of it."""

import shutil

import pytest

from ..moments import Paused, backdate
from ..sandbox import eventually

CLEAN = ["clean", "--older-than", "0", "--yes"]


@pytest.fixture(
    params=[
        pytest.param("here", marks=pytest.mark.slow),
        pytest.param("cluster", marks=pytest.mark.cluster),
        pytest.param("laptop", marks=pytest.mark.cluster),
    ]
)
def box(request, tmp_path):
    """A user on this machine, on Slurm, or on Slurm over SSH. The nodes see `tmp_path`."""
    box = request.getfixturevalue(request.param)
    return box.configure(cluster={}) if request.param == "laptop" else box


def counting(folder):
    """A command that fails at first. From then on it counts its runs, and never ends."""
    first = f"[ -e {folder}/failed ] || {{ touch {folder}/failed; exit 1; }}"
    return ["--", "sh", "-c", f"{first}; echo $$ >>{folder}/runs; exec sleep 600"]


def is_idle(box):
    if box.lab:
        scripts = box.run("squeue", "-h", "-o", "%o", host="login", cwd="/").stdout
        return not any(job.name in scripts for job in box.jobs())
    return not box.processes()


def ended(box, *arguments):
    """Run a job to its end, and until a clean would remove it."""
    job = box.submit(*arguments)
    box.ddpw("wait", job, code=None)
    eventually(lambda: is_idle(box))
    return job


def launches(box, job):
    return sorted(path.name for path in (box.home / "jobs" / job).glob("*launch*"))


def test_of_two_retries_one_starts_and_a_cancel_ends_it(box, tmp_path):
    job = ended(box, *counting(tmp_path))
    loser = Paused(box, "os.rename", "launch-1", "retry", job)
    box.ddpw("retry", job)
    assert "has been retried already" in loser.finish(code=2)
    assert "has been retried already, and is" in box.ddpw("retry", job, code=2).stderr
    eventually((tmp_path / "runs").exists)
    assert box.json("cancel", job)["cancelled"]
    eventually(lambda: is_idle(box))
    assert len((tmp_path / "runs").read_text().split()) == 1
    assert launches(box, job) == ["launch-0", "launch-1"]
    assert not list((box.home / "jobs" / job).glob(".*.tmp"))


def test_a_cancel_stops_a_submission_that_is_on_its_way(box, tmp_path):
    hold = ["--set", "slurm_additional_parameters.hold=true"] if box.lab else []
    moment = {
        "local": ("subprocess.Popen", "supervise"),
        "slurm": ("subprocess.Popen", "--parsable"),
        "cluster": ("os.mkdir", "/sent"),
    }[box.target]
    flags = ["--name", "late", *hold, "--", "touch", tmp_path / "ran"]
    submitter = Paused(box, *moment, "submit", *flags)
    assert box.json("cancel", "late")["cancelled"]
    submitter.finish()
    eventually(lambda: is_idle(box))
    assert box.json("status", "late")["state"] == "cancelled" and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_sweep_is_retried_once_and_a_cancel_finds_a_launch_behind_an_ended_one(here):
    here.write("trial.sh", "echo $1 >>runs; [ -e again ] && exec sleep 600")
    grid = ["--grid", "n=1,2", "--parallelism", "2", "--", "sh", "trial.sh", "{n}"]
    here.ddpw("sweep", "--name", "s", *grid, code=1)
    here.write("again")
    loser = Paused(here, "os.rename", "launch-1", "retry", "s")
    here.ddpw("retry", "s")
    assert "has been retried already" in loser.finish(code=2)
    eventually(lambda: sorted((here.dir / "runs").read_text().split()) == ["1", "1", "2", "2"])
    (folder,) = here.jobs()
    shutil.copytree(folder / "launch-0", folder / "launch-2")  # An earlier release could do this.
    assert here.json("cancel", "s")["cancelled"]
    here.assert_no_survivors()


@pytest.mark.slow
def test_a_clean_spares_a_job_that_is_retried_first_and_tells_a_retry_that_comes_too_late(here):
    job = ended(here, *counting(here.dir))
    cleaner = Paused(here, "os.utime", ".clean-", *CLEAN)
    here.ddpw("retry", job)
    assert "removed 0 items" in cleaner.finish()
    here.appear("runs")
    here.ddpw("cancel", job)

    cleaner = Paused(here, "os.rename", job, *CLEAN)
    retrier = here.popen("ddpw", "retry", job)
    eventually(lambda: "launch-2" in launches(here, job))
    cleaner.finish()
    assert "it has been removed" in retrier.communicate()[1] and retrier.returncode == 1
    here.assert_no_survivors()
    assert here.jobs() == [] and len((here.dir / "runs").read_text().split()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", [("os.rename", "/runtimes/"), ("os.remove", "/objects/")], ids=["runtime", "objects"]
)
def test_a_submission_survives_a_clean_that_is_removing_its_files(here, moment):
    here.write("hello.py", "print('hello')")
    ended(here, "hello.py")
    cleaner = Paused(here, *moment, *CLEAN)
    submitter = here.popen("ddpw", "run", "hello.py")
    eventually(lambda: list(here.home.glob("jobs/[a-z]*")))
    cleaner.finish()
    assert submitter.communicate()[0] == "hello\n" and submitter.returncode == 0


@pytest.mark.slow
def test_two_cleans_share_the_work_and_one_that_was_killed_leaves_nothing_for_good(here):
    ended(here, "--", "true")
    second = Paused(here, "os.utime", ".clean-", *CLEAN)
    assert "removed 2 items" in here.ddpw(*CLEAN).stderr
    assert "removed 0 items" in second.finish()

    ended(here, "--", "true")
    Paused(here, "os.rename", "/runtimes/", *CLEAN)
    here.close()
    ended(here, "--", "true")
    here.ddpw(*CLEAN)
    assert list(here.home.glob("*/*")) == list(here.home.glob(".clean*")) == []


@pytest.mark.slow
def test_a_cleaned_parent_stops_a_retry_only_if_it_may_not_have_completed(here):
    good, bad = ended(here, "--", "true"), ended(here, "--", "false")
    began = ended(here, "--after", good, "--", "false")
    held_back = ended(here, "--after", bad, "--", "touch", "ran")
    for parent in (good, bad):
        backdate(here.home / "jobs" / parent)
    assert [item["path"][-10:] for item in here.json("clean", "--yes")] == [good]
    here.ddpw("retry", began)
    assert "exited with code 1" in here.ddpw("wait", began, code=1).stderr
    shutil.rmtree(here.home / "jobs" / bad)
    assert (
        f"after job {bad}, which has been removed" in here.ddpw("retry", held_back, code=1).stderr
    )
    assert launches(here, held_back) == ["launch-0"] and not (here.dir / "ran").exists()


def test_a_retry_on_the_login_node_is_seen_by_the_laptops_clean_retry_and_cancel(laptop, tmp_path):
    job = ended(laptop.configure(cluster={}), *counting(tmp_path))
    there = {"host": "login", "cwd": "/", "env": {"DDPW_HOME": str(laptop.far_home)}}
    cleaner = Paused(laptop, "os.utime", ".clean-", *CLEAN)
    laptop.ddpw("retry", job, **there)
    assert "has been retried on cluster itself" in cleaner.finish()
    assert "has been retried already" in laptop.ddpw("retry", job, code=2).stderr
    eventually((tmp_path / "runs").exists)
    assert laptop.json("cancel", job)["cancelled"]
    eventually(lambda: is_idle(laptop))
    assert len((tmp_path / "runs").read_text().split()) == 1


def test_files_that_are_cleaned_at_the_far_end_during_a_delivery_are_sent_again(laptop):
    laptop.configure(box={}).write("old.py", "print('old')")
    laptop.ddpw("run", "old.py")
    laptop.write("new.py", "import old; print('new')")
    submitter = Paused(
        laptop, "open", r"/snapshots/\w+/new\.py", "submit", "--name", "new", "new.py"
    )
    for area in ("objects", "snapshots"):
        shutil.rmtree(laptop.far_home / area)
    submitter.finish()
    assert laptop.ddpw("logs", "-f", "new").stdout == "old\nnew\n"
