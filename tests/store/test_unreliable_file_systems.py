"""Stale handles, outages, missing hard links and wrong clocks lose no job and change no verdict.

A hook in every interpreter makes the real calls fail while a flag file exists.
"""

import os
import shutil
import time

import pytest

from ..sandbox import eventually

FAULTS = """
import errno, os, sys, time
FAULT, FLAG = os.environ.get("FAULT", ""), os.path.dirname(__file__) + "/on"
if FAULT.startswith("skew") and os.uname().nodename == "n2":
    real, real_ns, by = time.time, time.time_ns, int(FAULT[4:])
    time.time, time.time_ns = lambda: real() + by, lambda: real_ns() + by * 10**9
seen = set()
def hook(event, args):
    if FAULT == "nolink" and event == "os.link":
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))
    if FAULT == "nolink" and event == "os.rename" and str(args[0]).endswith("/content"):
        if os.path.exists(FLAG): os._exit(9)
    calls = ("open", "os.listdir", "os.rename", "os.link", "os.mkdir")
    if event in calls and "/jobs/" in str(args[0]) and os.path.exists(FLAG):
        first = (event, sys._getframe(1).f_code) not in seen
        seen.add((event, sys._getframe(1).f_code))
        if FAULT == "outage" or (FAULT == "stale" and first):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(args[0]))
sys.addaudithook(hook)
"""

TASK = """
@remote(P(n_nodes=2, hang_timeout=8, verbose=False))
def task():
    Path(f"up-{context().global_rank}").touch()
    while not os.path.exists("go"):
        context().heartbeat()
        time.sleep(0.1)
    print("last words")
    context().log(loss=1)
    return 42

if __name__ == "__main__":
    job = task.submit()
    Path("submitted").touch()
    out([job.result(), job.metrics()["loss"][0][1], job.logs(0)])
"""


def with_fault(box, fault):
    """Return the flag that turns the fault on."""
    folder = box.write("../faults/sitecustomize.py", FAULTS).parent
    box.env |= {"PYTHONPATH": str(folder), "FAULT": fault}
    return folder / "on"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stale", "outage"])
def test_a_job_and_its_caller_sit_out_a_failing_file_system(anywhere, fault):
    flag = with_fault(anywhere, fault)
    caller = anywhere.popen("python", anywhere.script(TASK))
    anywhere.appear("up-0", "up-1", "submitted")
    flag.touch()
    time.sleep(10 if fault == "outage" else 2)
    anywhere.write("go")
    if fault == "outage":
        time.sleep(3)
        flag.unlink()
    shown, said = caller.communicate()
    assert shown == 'OUT [42, 1, "last words\\n"]\n', said


@pytest.mark.slow
def test_a_lost_mount_is_waited_for_and_a_deleted_job_is_ended(here):
    job = here.submit("--", "sh", "-c", "touch up; until [ -e go ]; do sleep 0.1; done")
    waiter = here.popen("ddpw", "logs", "-f", job)
    here.appear("up")
    time.sleep(2)
    away = here.home.rename(here.root / "away")
    time.sleep(12)
    here.write("go")
    time.sleep(1)
    away.rename(here.home)
    assert "its mount may have been lost" in waiter.communicate()[1] and waiter.returncode == 0
    job = here.submit("--", "sh", "-c", "touch again; sleep 600")
    here.appear("again")
    shutil.rmtree(here.home / "jobs" / job)
    eventually(lambda: not here.processes())
    assert not (here.home / "jobs" / job).exists()


@pytest.mark.slow
def test_without_hard_links_work_runs_once_and_a_writers_death_undoes_nothing(here):
    flag = with_fault(here, "nolink")
    grid = ["--parallelism", "4", "--grid", f"i={','.join(map(str, range(24)))}"]
    here.ddpw("sweep", *grid, "--", "sh", "-c", "echo {i} >> ran")
    assert sorted(map(int, (here.dir / "ran").read_text().split())) == list(range(24))
    jobs = [here.submit("--", "sh", "-c", f"touch {name}; sleep 600") for name in "ab"]
    here.appear("a", "b")
    (here.home / "jobs" / jobs[0] / "launch-0/.end.json.lock").touch()
    flag.touch()
    here.ddpw("cancel", jobs[1], code=9)
    flag.unlink()
    here.ddpw("cancel", *jobs, code=None)
    assert [here.wait(job)["state"] for job in jobs] == ["cancelled"] * 2
    here.assert_no_survivors()


def test_a_clock_that_is_off_by_a_minute_changes_no_verdict(cluster):
    with_fault(cluster, "")
    wait = "touch up-$FAULT-$RANK; [ $DDPW_ATTEMPT = 1 ] || exec sleep 600"
    flags = ["--partition", "scavenge", "--nodes", "2", "--set", "constraint=ib", "--", "sh", "-c"]
    skews = ["skew-60", "skew+60"]
    jobs = [cluster.ddpw("submit", *flags, wait, env={"FAULT": s}).stdout.strip() for s in skews]
    cluster.appear(*(f"up-{skew}-{rank}" for skew in skews for rank in "01"))
    cluster.preempt()
    for status in map(cluster.wait, jobs):
        assert (status["state"], status["attempt"]) == ("completed", 1), status["explanation"]


@pytest.mark.cluster
def test_a_disk_that_was_full_is_named_after_it_has_been_freed(cluster):
    cluster.target = "local"
    cluster.home.mkdir()
    cluster.admin("mount", "-t", "tmpfs", "-o", "size=16M", "tmpfs", cluster.home)
    try:
        fill = os.path.join(cluster.home, "fill")
        job = cluster.submit("--", "sh", "-c", f"cat /dev/zero > {fill}; touch full")
        cluster.appear("full")
        eventually(lambda: not cluster.processes())
        cluster.run("rm", fill)
        assert "the disk is full" in cluster.wait(job)["message"]
    finally:
        cluster.admin("umount", "--lazy", cluster.home)
