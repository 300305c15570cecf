"""`ddpw allocate`, the runs in an allocation, and its end."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from .. import cpu_gpus
from ..laptop import TORCH_PYTHON
from ..sandbox import PREEMPTIBLE, REPOSITORY, eventually, outputs

pytestmark = pytest.mark.slow

# A library that says each time it is loaded, and keeps state that a run can change.
LIBRARY = """
import os
with open(os.environ["LOADS"], "a") as file: print(os.uname().nodename, file=file)
SETTING, calls = os.environ.get("SETTING"), []
os.environ["SET_AT_IMPORT"] = "yes"
"""
SHOW = """
import heavy, helper
heavy.calls.append(1)
names = ("WORLD_SIZE", "SET_AT_IMPORT", "CUDA_VISIBLE_DEVICES")
if os.environ["RANK"] == "0":
    out([helper.VALUE, heavy.SETTING, len(heavy.calls), *map(os.getenv, names)])
"""
GATED = """
facts = [os.uname().nodename, os.getenv("CUDA_VISIBLE_DEVICES")]
Path(f"up-{sys.argv[1]}").write_text(json.dumps(facts))
until(f"go-{sys.argv[1]}")
"""


def allocate(box, *flags):
    return box.run("ddpw", "allocate", "--target", box.target, *flags).stdout.strip()


def in_dev(box, command, *words, **options):
    return box.run("ddpw", command, "--allocation", "dev", *words, **options)


def test_runs_get_todays_code_from_a_warm_agent_that_starts_afresh_when_it_must(anywhere):
    box = anywhere
    library = box.write("../site-packages/heavy.py", LIBRARY)
    box.env |= {"PYTHONPATH": str(library.parent), "LOADS": str(box.root / "loads")}
    box.script(SHOW)
    allocate(box, "--nodes", "2", "--procs", "2", "--set", "preload=heavy")

    def run(value, *flags, **options):
        box.write("helper.py", f"VALUE = {value!r}")
        shown = in_dev(box, "run", *flags, "main.py", **options).stdout
        found = outputs(re.sub(r"(?m)^\[.*?\] ", "", shown))
        assert found[0] == value and found[2:5] == [1, "4", "yes"]
        return found[1], len((box.root / "loads").read_text().split()) // 2

    assert [run(1), run(2), run(3)] == [(None, 1)] * 3
    assert run(4, env={"SETTING": "a"}) == ("a", 2)
    assert run(5, "--setup", "export SETTING=b") == ("b", 3)
    assert run(6) == (None, 3)
    library.write_text(library.read_text().replace('("SETTING")', '("SETTING", "edited")'))
    assert run(7) == ("edited", 4)
    for pid in box.processes("ddpw_node.py warm"):
        os.kill(pid, signal.SIGKILL)
    assert [run(8), run(9)] == [("edited", 5)] * 2
    assert len(box.jobs()) == 10
    box.run("ddpw", "release", "dev")
    box.assert_no_survivors()


def test_runs_that_fit_get_their_own_gpus_and_the_others_wait(anywhere):
    box = anywhere
    box.script(GATED)
    allocate(box, "--device", "cpu", "--gpus", "4")
    asked = {"a": ["--gpus", "2"], "b": ["--gpus", "1"], "c": []}
    jobs = {}
    for name, flags in asked.items():
        jobs[name] = in_dev(box, "submit", *flags, "main.py", name).stdout.strip()
        box.appear(*[f"up-{name}"] * (name != "c"))
    waiting = eventually(lambda: box.json("status", jobs["c"])["message"])
    assert (
        waiting == f"It waits for room in the allocation dev, after job {jobs['a']}, {jobs['b']}."
    )
    eventually(lambda: "Allocation in use" in box.ddpw("ls").stdout)
    box.write("go-a")
    assert box.wait(jobs["a"])["state"] == "completed" and not (box.dir / "up-c").exists()
    box.write("go-b")
    box.write("go-c")
    assert box.wait(jobs["c"])["world_size"] == 4
    masks = [json.loads((box.dir / f"up-{name}").read_text())[1] for name in asked]
    assert masks == ["0,1", "2", "0,1,2,3"]
    refused = in_dev(box, "run", "--gpus", "5", "main.py", code=2).stderr
    assert "asks for 5 GPUs, and the allocation holds 4" in refused


def test_functions_and_sweeps_use_all_nodes_of_an_allocation(cluster):
    allocate(cluster, "--nodes", "2", "--cpus", "2")
    everywhere, spread = cluster.python("""
        def where(name=None):
            if name:
                Path(name).touch(), until("x"), until("y"), until("z"), until("w")
            return os.uname().nodename, os.environ["SLURM_JOB_ID"]
        if __name__ == "__main__":
            out(remote(where, platform=Platform(allocation="dev")).submit().results())
            small = Platform(allocation="dev", n_nodes=1, n_cpus_per_node=1)
            out(remote(where, platform=small).map("xyzw"))
    """)
    held = cluster.json("status", "dev")
    assert everywhere == [[node, held["slurm_id"]] for node in held["nodes"]]
    assert sorted(spread) == sorted(everywhere * 2) and len(held["nodes"]) == 2


def test_ctrl_c_ends_the_run_and_a_release_says_that_it_cut_one_off(anywhere):
    box = anywhere
    box.script("import numpy" + GATED)
    allocate(box)
    caller = box.popen("ddpw", "run", "--allocation", "dev", "main.py", "a")
    box.appear("up-a")
    (pid,) = (
        pid for pid, line in box.processes("/ddpw run").items() if "python" in line.split()[0]
    )
    os.kill(pid, signal.SIGINT)
    assert "is cancelled" in caller.communicate()[1]
    job = in_dev(box, "submit", "main.py", "b").stdout.strip()
    box.appear("up-b")
    queued = in_dev(box, "submit", "main.py", "c").stdout.strip()
    box.run("ddpw", "release", "dev")
    for status in map(box.wait, (job, queued)):
        assert status["state"] == "cancelled"
        assert "cut off, because its allocation dev was released" in status["explanation"]
    assert "has ended" in in_dev(box, "run", "main.py", code=2).stderr
    allocate(box, "--name", "next")
    box.write("go-b")
    box.ddpw("retry", "--allocation", "next", job)
    assert box.wait(job)["state"] == "completed"
    box.run("ddpw", "release", "next")
    box.assert_no_survivors()


def test_a_run_is_warned_of_the_allocations_time_limit(here):
    here.script("""
        import numpy
        while not context().should_stop(): time.sleep(0.05)
        print("saved"); context().requeue()
    """)
    allocate(here, "--time", "12s")
    done = in_dev(here, "run", "main.py", code=124)
    assert "saved" in done.stdout and "allocation dev reached its time limit" in done.stderr


def test_a_preempted_allocation_is_not_requeued_and_its_run_says_so(cluster):
    cluster.script(
        "import numpy\nPath('up').touch()\nwhile not context().should_stop(): pass\n"
        "print('saved'); context().requeue()"
    )
    held = allocate(cluster, *PREEMPTIBLE)
    job = in_dev(cluster, "submit", "main.py").stdout.strip()
    cluster.appear("up")
    cluster.preempt()
    assert "allocation dev was preempted" in cluster.wait(job)["explanation"]
    assert "saved" in cluster.ddpw("logs", job).stdout
    assert cluster.wait(held)["state"] == "failed"


def test_an_idle_allocation_is_shown_and_then_released(anywhere):
    box = anywhere
    held = allocate(box, "--idle", "12s", "--time", "1h")
    assert "exists already" in box.run("ddpw", "allocate", code=2).stderr
    job = in_dev(box, "submit", "--", "sleep", "13").stdout.strip()
    assert box.wait(job)["state"] == "completed"
    shown = eventually(lambda: re.search(r"Allocation idle .*", box.ddpw("top").stdout))
    assert re.fullmatch(r"Allocation idle for \S+ s of 12 s, with 59 min.* left\.", shown[0])
    assert "released after 12 s without a run" in box.wait(held)["explanation"]
    box.assert_no_survivors()


def test_a_run_waits_for_an_allocation_that_is_still_queued(cluster):
    allocate(cluster, "--detach", "--set", "slurm_additional_parameters.hold=true")
    job = in_dev(cluster, "submit", "--", "true").stdout.strip()
    eventually(
        lambda: "waits for the allocation dev to start" in cluster.ddpw("status", job).stdout
    )
    cluster.run("scontrol", "release", cluster.json("status", "dev")["slurm_id"])
    assert cluster.wait(job)["state"] == "completed"


def test_the_ticket_of_a_killed_supervisor_holds_nothing_up(here):
    here.script("import numpy" + GATED)
    allocate(here)
    first = in_dev(here, "submit", "main.py", "a").stdout.strip()
    here.appear("up-a")
    (pid,) = here.processes(f"supervise {here.home}/jobs/{first}")
    os.kill(pid, signal.SIGKILL)
    in_dev(here, "run", "--", "true")
    assert here.wait(first)["state"] == "failed"


def test_hydra_and_a_secret_in_an_allocation_without_cgroups(plain_cluster):
    box = plain_cluster
    shutil.copy(REPOSITORY / "examples/hydra_sweep.py", box.dir)
    box.env["TOKEN"] = "hunter2-hunter2"
    allocate(box, "--nodes", "2", "--cpus", "2", "--set", "secrets.KEY=env://TOKEN")
    multirun = ["-m", "hydra/launcher=ddpw", "hydra.launcher.allocation=dev", "lr=0.1,0.2"]
    box.run("python", "hydra_sweep.py", *multirun)
    assert box.json("status", "hydra_sweep")["nodes"][0] in box.json("status", "dev")["nodes"]
    box.write("show.py", "import numpy, os; print(os.environ['KEY'], len(os.environ['KEY']))")
    assert in_dev(box, "run", "--nodes", "1", "show.py").stdout == "*** 15\n"
    assert box.run("grep", "-rl", "hunter2", box.home, code=1).stdout == ""
    assert "has no ranks" in box.ddpw("stack", "dev", code=2).stderr
    job = in_dev(box, "submit", "--", "sh", "-c", "touch up; sleep 600").stdout.strip()
    box.appear("up")
    box.run("scancel", "--name=dev")
    assert "its allocation dev was released" in box.wait(job)["explanation"]
    box.assert_no_survivors()


@pytest.mark.torch
def test_gpus_are_kept_alive_between_runs_only_if_asked_for_and_allowed(here):
    gpus = cpu_gpus.install(here).root / "gpus"
    here.write("../site-packages/sitecustomize.py", "import cpu_gpus")
    keep = ["--gpus", "2", "--set", "keep_alive={'vram_to_keep': 1024, 'interval': 0.05}"]
    held = allocate(here, *keep)
    for _ in range(2):
        eventually(lambda: cpu_gpus.held(gpus) == [0, 1])
        assert in_dev(here, "run", "--procs", "1", "--", "ls", gpus).stdout == ""
    here.run("ddpw", "release", "dev")
    assert here.json("status", held)["held_gpu_seconds"]["task"] and cpu_gpus.held(gpus) == []
    here.write("ddpw.toml", "[targets.local]\nallow_keep_alive = false")
    for flags in (keep[:2], keep):
        status = here.wait(allocate(here, *flags, "--idle", "3s"))
        log = Path(status["folder"], "launch-0/batch.log").read_text()
        assert status["held_gpu_seconds"]["task"] == 0
        assert log.count("holds nothing") == (flags == keep)


@pytest.mark.parametrize(
    "words, said",
    [
        (["run", "--allocation", "dve", "--", "true"], "no held allocation 'dve'. Did you mean"),
        (["run", "--allocation", "dev", "--nodes", "2", "--", "true"], "asks for 2 nodes"),
        (["run", "--allocation", "dev", "--target", "slurm", "--", "true"], "has target='local'"),
        (["plan", "--allocation", "dev"], "has no queue"),
        (["allocate", "--allocation", "dev", "--name", "b"], "cannot lie inside another"),
        (["allocate", "--name", "b", "--idle", "soon"], "--idle takes seconds"),
    ],
)
def test_what_cannot_work_is_refused(here, words, said):
    allocate(here, "--detach")
    assert said in here.run("ddpw", *words, code=2).stderr and len(here.jobs()) == 1


@pytest.mark.parametrize("target", ["cluster", "n1"])
def test_from_a_laptop(laptop, target):
    laptop.configure(**{target: {"interpreter": TORCH_PYTHON}})
    allocate(laptop, "--procs", "2", "--setup", "export A=made")
    for value in "12":
        laptop.write("train.py", f"import numpy, os; print({value}, os.uname().nodename)")
        shown = in_dev(laptop, "run", "train.py").stdout
        assert len(re.findall(rf"{value} n\d", shown)) == 2
    assert laptop.run("ddpw", "shell", "dev", "--", "printenv", "A").stdout == "made\n"
    job = in_dev(laptop, "submit", "--", "sh", "-c", laptop.hold("gate")).stdout.strip()
    eventually(lambda: laptop.has_begun("gate"))
    laptop.run("ddpw", "release", "dev")
    assert "its allocation dev was released" in laptop.wait(job)["explanation"]
