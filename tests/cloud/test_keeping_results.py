"""A box is not deleted while it has results that can still be fetched."""

import pytest

from ..dashboard.client import Server
from ..renter import QUICK
from ..sandbox import eventually

pytestmark = pytest.mark.slow

DETACHED = ("--gpus", "1", "--detach", "--time", "10m")


def test_other_processes_share_colabs_one_connection_and_its_kernel_stays_busy(renter):
    cloud = renter.join("colab")
    caller = renter.start("--name", "train")
    cloud.let_hours_pass()
    assert renter.json("status", "train")["state"] == "running"
    assert renter.ddpw("shell", "train", "--", "echo", "inside").stdout == "inside\n"
    report = renter.cloud("kill-all")
    assert report["deleted"] == cloud.created and not report["lost"]
    assert caller.wait() == 130 and renter.kept() == ["kept\n"]
    renter.assert_clean(1)


@pytest.mark.parametrize(("provider", "state"), [("vastai", "unknown"), ("gcp", "REPAIRING")])
def test_a_process_that_cannot_reach_a_box_leaves_it_to_its_owner(renter, provider, state):
    cloud = renter.join(provider)
    caller = renter.start("--name", "train", "--set", "provisioning.heartbeat_timeout=15")
    (box := cloud.latest()).state = state
    with box.nodes[0].refusing_logins():
        renter.ddpw("wait", "train", "--timeout", "18", code=124)
        assert caller.poll() is None and cloud.running()
        assert "LOST" not in renter.ddpw("cancel", "train").stderr
    assert caller.wait() == 130 and renter.kept() == ["kept\n"]
    renter.assert_clean(1)


SLOW_FETCH = """
    from ddpw_hpc.store import mirror
    write, dog = mirror.write, []
    def slowly(job, head, data):
        if head["name"].endswith("large"):
            if not dog:  # The lease runs out at this moment.
                dog.extend(Path(sys.argv[1]).glob(f"*/home/.ddpw-????*/{sys.argv[2]}"))
                for path in dog: path.write_text("0")
            time.sleep(0.04)
        write(job, head, data)
    mirror.write = slowly
    fill = 'head -c 60000000 /dev/urandom >"$DDPW_CHECKPOINT_DIR/large"'
    task, terms = dict(entrypoint="sh", args=["-c", fill]), dict(heartbeat_timeout=15)
    out([run(task, "runpod", 1, provisioning=terms).id, len(dog) > 0])
"""


def test_a_fetch_that_makes_progress_outlasts_the_lease_but_not_the_limit(renter):
    cloud = renter.join("runpod")
    job, was_due = renter.python(SLOW_FETCH, cloud.folder, "end")
    assert was_due and (renter.home / f"jobs/{job}/checkpoints/large").stat().st_size == 60_000_000
    assert "fetching the checkpoints" in renter.last.stderr and "100% of 57" in renter.last.stderr
    renter.python(SLOW_FETCH, cloud.folder, "limit")
    assert "Lost on runpod: checkpoints" in renter.json("ls")[0]["message"]
    renter.assert_clean(2)


def test_kill_all_tries_again_after_a_failed_login_and_reports_what_it_loses(renter):
    cloud = renter.join("runpod")
    renter.submit(*DETACHED, *renter.hold), renter.appear("begun")
    with cloud.latest().nodes[0].refusing_logins():
        cloud.requests.clear()
        killer = renter.popen("ddpw", "cloud", "kill-all")
        eventually(lambda: sum(request.step == "status" for request in cloud.requests) > 1)
    assert killer.wait() == 0 and renter.kept() == ["kept\n"]
    job = renter.submit(*DETACHED, "--set", "provisioning.fetch_timeout=1", *renter.hold)
    with cloud.latest().nodes[0].refusing_logins():
        assert "outputs" in renter.cloud("kill-all", code=1)["lost"][job]
    renter.assert_clean(2)


def test_a_look_whose_fetch_fails_or_is_interrupted_leaves_a_detached_box_alone(renter):
    cloud = renter.join("runpod")
    job = renter.submit(*DETACHED, *renter.hold)
    renter.write("gate")
    eventually(lambda: list(cloud.folder.glob("*/home/.ddpw/*/jobs/*/launch-0/end.json")))
    seen = renter.python(f"""
        from ddpw_hpc.store import mirror
        write = mirror.write
        for error in (KeyboardInterrupt(), DdpwError("The disk is full.")):
            def failing(job, head, data):
                if "output" in head["name"]: raise error
                write(job, head, data)
            mirror.write = failing
            try: out(Job.load({job!r}).state)
            except KeyboardInterrupt: out("interrupted")
    """)
    assert seen == ["interrupted", "unknown"] and cloud.running()
    assert renter.json("status", job)["state"] == "completed" and renter.kept() == ["kept\n"]
    renter.assert_clean(1)


def test_a_server_that_nobody_asks_collects_a_detached_job_and_without_one_it_is_lost(renter):
    cloud, other = renter.join("runpod"), renter.join("vastai")
    lost = renter.submit(*DETACHED, "--set", "idle_timeout=2", "--set", QUICK, "--", "true")
    eventually(lambda: not cloud.running())
    assert "its results are lost" in renter.json("status", lost)["message"]
    server = Server(renter)
    form = {"command": f"sh -c '{renter.hold[-1]}'", "target": "cloud", "gpus": "1", "time": "3h"}
    plan = server.post("plan", detach=True, **form)
    assert "its box waits 10 min" in plan["caveat"] and plan["rows"][0]["account"] == "runpod"
    other.reprice(0.1)
    server.act("start", detach=True, may_rent=True, account_shown="runpod", **form)
    assert len(cloud.created) == 2
    renter.write("gate")
    eventually(lambda: len(list(renter.home.glob("jobs/*/launch-0/end.json"))) == 2)
    assert renter.kept() == ["kept\n"]
    server.stop()
    renter.assert_clean(2)
