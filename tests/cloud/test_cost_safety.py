"""A fault at each step of renting: no box is left running, and none is rented twice."""

import signal
import time

import pytest

from ddpw_hpc.spec.units import show_dollars

from ..renter import QUICK
from ..sandbox import eventually
from .stand_ins.node import new_key

TRUE = ("--gpus", "A100:4", "--", "true")


def has_step(cloud, step):
    return any(request.step == step for request in cloud.requests)


@pytest.mark.parametrize("provider", ["runpod", "vastai", "gcp"])
@pytest.mark.slow
def test_throttling_errors_and_a_lost_reply_rent_one_box(renter, provider):
    cloud = renter.join(provider, request_timeout=2)
    for step in ("offers", "create", "status", "destroy"):
        cloud.fault(step, "429"), cloud.fault(step, "500")
    cloud.fault("create", "lost")
    renter.ddpw("run", *TRUE)
    renter.assert_clean(1)


@pytest.mark.slow
def test_an_offer_that_has_gone_or_risen_leads_to_the_next_under_the_cap(renter):
    cloud = renter.join("runpod")
    cheap, dear = (offer["price"] for offer in renter.cloud("offers", "A100:4")[:2])
    cloud.fault("create", "gone")
    assert f"at {show_dollars(dear)}" in renter.ddpw("run", "--price-cap", dear, *TRUE).stderr
    cloud.fault("create", "dearer")
    said = renter.ddpw("run", "--price-cap", cheap, *TRUE, code=2).stderr
    assert f"was quoted at {show_dollars(cheap)}" in said and "above the price_cap" in said
    renter.assert_clean(2)


@pytest.mark.slow
def test_each_refusal_and_a_box_that_never_boots_are_named(renter):
    cloud = renter.join("runpod")
    for fault, cause in {"funds": "funds", "key": "key", "gone": "capacity"}.items():
        cloud.fault("create", fault, None)
        assert cause in renter.ddpw("run", *TRUE, code=2).stderr
        cloud.mend()
    cloud.fault("create", "denied", None)
    said = renter.ddpw("run", *TRUE, code=2).stderr
    assert said.count("renting") == 2 and said.count("what its key is allowed to do") == 1
    cloud.mend(), cloud.fault("create", "denied"), cloud.fault("create", "never_boots")
    slow = renter.ddpw("run", "--set", "provisioning.timeout=2", *TRUE, code=2)
    assert "was not ready after" in slow.stderr and "its key" not in slow.stderr
    assert not renter.jobs()
    renter.assert_clean(1)


@pytest.mark.slow
def test_a_host_that_does_not_boot_is_replaced_a_few_times(renter):
    cloud = renter.join("vastai")
    cloud.has_two_offers_on_one_host = True
    cloud.fault("create", "never_boots", 4)
    task = ("--gpus", "1", "--", "true")
    assert (
        renter.ddpw("run", "--set", "provisioning.timeout=1", *task, code=2).stderr.count("renting")
        == 3
    )
    asked = [request.path.split("/")[-2] for request in cloud.requests if request.step == "create"]
    assert asked == ["401", "601", "101"]
    caller = renter.popen("ddpw", "run", "--target", "vastai", *task)
    eventually(cloud.running)
    cloud.latest().state = "offline"
    assert "reports it as offline" in caller.communicate()[1] and caller.returncode == 0
    renter.assert_clean(5)


@pytest.mark.slow
def test_a_twin_from_an_order_that_shows_up_late_is_deleted_and_billed(renter):
    cloud = renter.join("runpod", request_timeout=2)
    cloud.fault("create", "late")
    caller = renter.start()
    twin, own = cloud.boxes.values()
    twin.is_listed = True
    eventually(lambda: list(cloud.boxes.values()) == [own])
    renter.write("gate")
    assert "a second box" in caller.communicate()[1] and caller.returncode == 0
    (box,) = renter.cloud("cost")["boxes"]
    assert box["is_estimate"] and box["cost"] > box["rate"] * (box["seconds"] + 8) / 3600
    assert not cloud.running()


@pytest.mark.slow
def test_kill_all_ends_a_job_that_is_still_asking_for_offers(renter):
    cloud = renter.join("runpod")
    cloud.fault("offers", "hang")
    caller = renter.popen("ddpw", "run", "--target", "runpod", *TRUE)
    eventually(lambda: has_step(cloud, "offers"))
    (job,) = renter.jobs()
    assert renter.cloud("kill-all")["cancelled"] == [job.name]
    cloud.resume()
    assert "was cancelled" in caller.communicate()[1] and caller.returncode
    renter.assert_clean(0)


@pytest.mark.slow
def test_an_order_in_doubt_is_never_repeated_and_is_found_later(renter):
    cloud = renter.join("runpod")
    cloud.fault("create", "lost"), cloud.fault("list", "500", None)
    said = renter.ddpw("run", *TRUE, code=2).stderr
    assert "It is not known whether" in said and "MAY STILL BE RUNNING" in said and cloud.running()
    cloud.mend()
    assert renter.cloud("ls") == []
    renter.assert_clean(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_fetches_and_tears_down_while_running_or_ordering(renter, number):
    cloud = renter.join("runpod")
    caller = renter.start()
    caller.send_signal(number)
    assert caller.wait() == 128 + number and renter.kept() == ["kept\n"]
    cloud.fault("create", "hang")
    caller = renter.popen("ddpw", "run", "--target", "runpod", *TRUE)
    eventually(cloud.running)
    caller.send_signal(number)
    assert caller.wait() == 128 + number
    renter.assert_clean(2)


@pytest.mark.slow
def test_exit_cancel_and_an_unwatched_end_tear_down(renter):
    renter.join("runpod")
    job = renter.python(f"""
        def ended(): return len(list(Path(os.environ["DDPW_HOME"]).glob("leases/*/end.json")))
        run("true", "runpod", 1, wait=False)
        while not ended(): time.sleep(0.2)
        held = dict(entrypoint="sh", args={list(renter.hold[2:])})
        for cancel in (True, False):
            job = run(held, "runpod", 1, wait=False)
            until("begun"); os.unlink("begun")
            assert not cancel or (job.cancel() and ended() == 2)
        out(job.id)
    """)
    renter.assert_clean(3)
    assert renter.kept() == ["kept\n"] * 2 and "caller exited" in renter.ddpw("status", job).stdout


@pytest.mark.slow
def test_after_sigkill_the_next_command_finds_the_leftovers(renter):
    cloud = renter.join("runpod")
    running = renter.start()
    cloud.fault("create", "hang")
    ordering = renter.popen("ddpw", "run", "--target", "runpod", *TRUE)
    eventually(lambda: len(cloud.running()) == 2)
    assert sorted(box["state"] for box in renter.cloud("ls")) == ["running", "starting"]
    for caller in (running, ordering):
        caller.kill(), caller.wait()
    assert renter.cloud("ls") == [] and "left behind" in renter.last.stderr
    assert renter.kept() == ["kept\n"]
    assert [job["state"] for job in renter.json("ls")] == ["cancelled"] * 2
    renter.assert_clean(2)


@pytest.mark.parametrize("provider", ["runpod", "vastai"])
@pytest.mark.slow
def test_the_watchdog_ends_a_box_whose_heartbeat_stops(renter, provider):
    cloud = renter.join(provider)
    caller = renter.start("--set", "provisioning.heartbeat_timeout=15", "--name", "orphan")
    (beat,) = cloud.homes[cloud.created[0]][0].glob(".ddpw-*/beat")
    first = int(beat.read_text())
    eventually(lambda: int(beat.read_text()) > first + 17)
    caller.kill(), caller.wait()
    assert not has_step(cloud, "self_destruct")
    eventually(lambda: not cloud.running())
    assert has_step(cloud, "self_destruct") and not has_step(cloud, "destroy")
    (lease,) = renter.home.glob("leases/*")
    due = (lease / "pulse").stat().st_mtime + 15
    eventually(lambda: time.time() > due)
    said = renter.ddpw("status", "orphan").stdout
    assert "Lost on" in said and "an estimated $" in said
    (box,) = renter.cloud("cost")["boxes"]
    assert box["created"] + box["seconds"] == pytest.approx(due, abs=0.01)
    renter.assert_clean(1)


@pytest.mark.slow
def test_a_box_that_the_provider_loses_fails_its_job(renter):
    cloud = renter.join("runpod")
    caller = renter.start()
    cloud.kill(*cloud.running())
    said = caller.communicate()[1]
    assert caller.returncode == 1 and "deleted or stopped by runpod" in said and "LOST" in said
    renter.assert_clean(1)


@pytest.mark.slow
def test_a_detached_job_outlives_its_caller_and_its_box_waits_to_be_fetched(renter):
    cloud = renter.join("runpod")
    flags = ("--gpus", "1", "--detach", "--time", "10m", "--set", QUICK)
    submitted = renter.ddpw("submit", *flags, *renter.hold)
    assert submitted.stderr.index("its box waits 10 min") < submitted.stderr.index("renting")
    assert "its box waits 10 min" in renter.ddpw("status", submitted.stdout.strip()).stdout
    renter.submit(*flags, "--set", "idle_timeout=8", "--", "true")
    eventually(lambda: len(cloud.running()) == 1)  # By now, the first has had no beat for longer.
    assert [box["state"] for box in renter.cloud("ls")] == ["detached"]
    renter.write("gate")
    assert renter.wait(submitted.stdout.strip())["state"] == "completed"
    assert renter.kept() == ["kept\n"]
    renter.assert_clean(2)


@pytest.mark.slow
def test_a_budget_stops_the_job_in_time_to_fetch_its_files(renter):
    cloud = renter.join("runpod")
    budget = renter.cloud("offers")[0]["price"] * 80 / 3600
    caller = renter.start("--budget", budget)
    detached = renter.submit("--gpus", "1", "--detach", "--budget", budget, *renter.hold)
    home = cloud.homes[cloud.created[1]][0]
    eventually(lambda: list(home.glob(".ddpw/*/jobs/*/launch-0/end.json")))  # With no caller.
    assert "budget of" in renter.json("status", detached)["message"]
    assert "budget of" in caller.communicate()[1] and caller.returncode == 124
    assert renter.kept() == ["kept\n"] * 2
    assert all(box["cost"] <= budget for box in renter.cloud("cost")["boxes"])
    renter.assert_clean(2)


@pytest.mark.slow
def test_a_changed_host_key_is_refused_and_a_failing_fetch_says_what_was_lost(renter):
    renter.join("runpod")
    flags = ("--gpus", "1", "--detach", "--time", "10m", "--set", "provisioning.fetch_timeout=1")
    job = renter.submit(*flags, *renter.hold)
    (known,) = renter.home.glob("leases/*/known_hosts")
    known.write_text(f"{known.read_text().split()[0]} {new_key(renter.root / 'other')}\n")
    status = renter.json("status", job)
    assert status["state"] == "unknown" and "changed" in status["message"].lower()
    assert "LOST with the box" in renter.ddpw("cancel", job).stderr
    assert "cannot be fetched" in renter.ddpw("fetch", job, code=1).stderr
    renter.assert_clean(1)


@pytest.mark.slow
def test_kill_all_goes_on_past_a_refusal_and_spares_strangers(renter):
    runpod, vast = renter.join("runpod"), renter.join("vastai")
    for target in renter.clouds:
        flags = ("--target", target, "--gpus", "1", "--detach", "--budget", "5")
        renter.run("ddpw", "submit", *flags, *renter.hold)
        renter.appear("begun"), (renter.dir / "begun").unlink()
    vast.add_stranger("ddpw-0123456789abcdef"), vast.add_stranger("theirs")
    runpod.fault("destroy", "refused", None)
    report = renter.cloud("kill-all", code=1)
    assert report["deleted"] == vast.created and list(report["left"]) == runpod.created
    assert report["others"] == ["ddpw-0123456789abcdef"] and renter.kept() == ["kept\n"] * 2
    runpod.mend(), runpod.fault("destroy", "ignored", None)
    assert [box["state"] for box in renter.cloud("ls")] == ["unconfirmed"]
    assert "MAY STILL BE RUNNING" in renter.last.stderr
    runpod.mend()
    assert renter.cloud("cost")["running"] == 0 and len(vast.running()) == 2
    renter.assert_clean(2)

    runpod.add_stranger(runpod.created[0])  # An order that was carried out after all, and late.
    runpod.requests.clear()
    assert renter.cloud("kill-all")["deleted"] == runpod.created and not runpod.running()
    # One listing of RunPod's boxes takes two requests, for its pods and for its clusters.
    assert [request.step for request in runpod.requests][:3] == ["list", "list", "destroy"]
