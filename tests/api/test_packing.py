"""Workers that run several trials at once, and cancelling one trial."""

import json
import os
import signal

import pytest

from .. import cpu_gpus
from ..sandbox import PREEMPTIBLE, eventually

pytestmark = pytest.mark.slow

# The first `AT_ONCE` trials can end only if all of them run at the same time.
MEET = """
def meet(index):
    if os.environ["RANK"] == "0":
        Path(f"in-{index}").touch()
        while index < int(os.environ["AT_ONCE"]) > len(list(Path().glob("in-*"))): time.sleep(0.02)
        Path(f"busy-{index}").touch(); time.sleep(0.3)
        beside = len(list(Path().glob("busy-*"))); os.unlink(f"busy-{index}")
        names = ("CUDA_VISIBLE_DEVICES", "DDPW_DEVICE", "MASTER_PORT", "SLURM_JOB_ID")
        return [beside, os.uname().nodename, *map(os.getenv, (*names, "SLURM_CPUS_PER_TASK"))]
"""


def test_trials_share_gpus_and_nodes_and_keep_to_the_parallelism(anywhere):
    box = cpu_gpus.install(anywhere)
    box.script(MEET)
    box.env["AT_ONCE"] = "7"
    flags = ["--gpus", "1", "--procs", "2", "--cpus", "2", "--mem", "1G", "--parallelism", "7"]
    flags += ["--trials-per-gpu", "2", "--trials-per-node", "2"]
    grid = ["--grid", f"index={','.join(map(str, range(12)))}"]
    rows = [row["result"] for row in box.json("sweep", *flags, *grid, "main.py:meet")]
    assert max(row[0] for row in rows) <= 7 and {row[3] for row in rows} == {"cuda:0"}
    assert len({(row[1], row[4]) for row in rows[:7]}) == 7
    seats = [(row[5], row[2]) for row in rows[:7]]
    assert sorted(map(seats.count, set(seats))) == [1, 2, 2, 2]
    asked = box.json("status", "meet")["platform"]
    assert (asked["n_gpus_per_node"], asked["n_cpus_per_node"], asked["mem_per_node"]) == (2, 8, 4)
    assert {row[6] for row in rows} == {"1" if box.lab else None}
    box.assert_no_survivors()


def test_a_sweep_in_the_users_own_allocation_uses_all_its_gpus_and_nodes(cluster):
    cpu_gpus.install(cluster).script(MEET)
    cluster.env["AT_ONCE"] = "4"
    sweep = ["ddpw", "sweep", "--json", "--target", "allocation", "--nodes", "1", "--gpus", "1"]
    held = ["salloc", "-N2", "--gpus-per-node=2", "-c2"]
    shown = cluster.run(*held, *sweep, "--grid", "index=0,1,2,3", "main.py:meet").stdout
    seats = sorted(row["result"][1:3] for row in json.loads(shown))
    assert seats == [[node, gpu] for node in ("n1", "n2") for gpu in "01"]


def test_a_trial_that_lacks_gpu_memory_runs_again_alone_before_it_fails(here):
    cpu_gpus.install(here)
    states, status = here.python("""
        def fit(need):
            (own := Path(f"uses-{context().job_id}-{os.getpid()}")).touch()
            try:
                time.sleep(0.7)
                print(need, file=open("tries", "a"), flush=True)
                if need > 10 or (need == 10 and len(list(Path().glob("uses-*"))) > 1):
                    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            finally:
                time.sleep(0.3); own.unlink()
        if __name__ == "__main__":
            task = remote(fit, platform=P(n_gpus_per_node=1, trials_per_gpu=3))
            sweep = task.submit_map([1, 10, 11, 2, 3, 4], parallelism=3)
            sweep.wait()
            out([trial.state for trial in sweep]); out(sweep.explain())
    """)
    assert states == ["completed", "completed", "failed", *["completed"] * 3]
    assert sorted(map(int, (here.dir / "tries").read_text().split())) == [
        1,
        2,
        3,
        4,
        10,
        10,
        11,
        11,
    ]
    assert "Trial 1: It ran out of GPU memory beside other trials, so it ran again alone" in status


def test_the_status_suggests_a_number_where_the_gpus_had_room(here):
    cpu_gpus.install(here).write("../gpus/load-3", "20")
    here.env["CUDA_VISIBLE_DEVICES"] = "3"
    here.ddpw("sweep", "--gpus", "1", "--grid", "s=.3,.3,.3,.3,.3,.3", "--", "sleep", "{s}")
    said = here.ddpw("status", "sleep").stdout
    assert "GPUs: 20% busy, with 3 GiB of 80 GiB" in said and "trials_per_gpu=4." in said


def test_every_lane_hears_of_a_preemption_and_its_trial_continues(cluster):
    cluster.script("""
        job = context()
        if job.attempt == 0:
            Path(f"up-{sys.argv[1]}").touch()
            while not job.should_stop(): time.sleep(0.05)
            (job.checkpoint_dir / "saved").touch(); job.requeue()
        job.log(saved=len(os.listdir(job.checkpoint_dir)))
    """)
    flags = ["--detach", *PREEMPTIBLE, "--trials-per-node", "3", "--grid", "i=0,1,2"]
    job = cluster.ddpw("sweep", *flags, "main.py", "{i}").stdout.strip()
    cluster.appear("up-0", "up-1", "up-2")
    cluster.preempt()
    assert cluster.wait(job)["state"] == "completed"
    assert [row["metrics"] for row in cluster.json("result", job)] == [{"saved": 1}] * 3


GATED = [
    "--",
    "sh",
    "-c",
    "echo $0 >>ran; touch up-$0; until [ -e go ]; do sleep 0.05; done",
    "{i}",
]


def test_a_killed_lane_never_leaves_a_trial_counted_as_done(here):
    flags = ["--detach", "--trials-per-node", "2", "--set", "retry=1", "--grid", "i=0,1"]
    job = here.ddpw("sweep", *flags, *GATED).stdout.strip()
    here.appear("up-0", "up-1")
    os.kill(max(here.processes("ddpw_node.py agent")), signal.SIGKILL)
    eventually(lambda: len((here.dir / "ran").read_text().split()) == 4)
    here.write("go")
    assert here.wait(job)["state"] == "completed"
    here.assert_no_survivors()


@pytest.mark.parametrize("lanes", [1, 2])
def test_one_trial_is_cancelled_whether_it_runs_or_waits(anywhere, lanes):
    flags = ["--detach", "--parallelism", "2", "--trials-per-node", lanes, "--set", "retry=3"]
    job = anywhere.ddpw("sweep", *flags, "--grid", "i=0,1,2,3", *GATED).stdout.strip()
    eventually(lambda: len(list(anywhere.dir.glob("up-*"))) == 2)
    running = min(int(path.name[-1]) for path in anywhere.dir.glob("up-*"))
    for trial in (3, running):
        assert anywhere.json("cancel", job, "--trial", trial)["cancelled"]
    anywhere.write("go")
    assert f"failed or were cancelled: {running}, 3." in anywhere.wait(job)["explanation"]
    states = [row["state"] for row in anywhere.json("result", job, code=1)]
    assert states == ["cancelled" if i in (3, running) else "completed" for i in range(4)]
    assert sorted((anywhere.dir / "ran").read_text().split()) == [*"012"]
    assert not anywhere.json("cancel", job, "--trial", "2")["cancelled"]


def test_from_a_laptop(laptop):
    laptop.configure(n1={}).with_gpus()
    work = [
        "--",
        "sh",
        "-c",
        f"touch {laptop.shared}/up-$0-$CUDA_VISIBLE_DEVICES; {laptop.hold('go')}",
        "{i}",
    ]
    flags = ["--detach", "--gpus", "1", "--trials-per-gpu", "3", "--grid", "i=0,1,2"]
    job = laptop.ddpw("sweep", *flags, *work).stdout.strip()
    eventually(lambda: len(list(laptop.shared.glob("up-*"))) == 3)
    assert len({path.name[5:] for path in laptop.shared.glob("up-*")}) == 1
    assert laptop.json("cancel", job, "--trial", "1")["state"] == "cancelled"
    laptop.release("go")
    assert laptop.wait(job)["trials"]["completed"] == 2


@pytest.mark.parametrize(
    "flags, said",
    [
        (["--trials-per-gpu", "2"], "trials_per_gpu needs a GPU"),
        (["--trials-per-node", "2", "--nodes", "2"], "several nodes cannot share a worker"),
        (["--trials-per-node", "2", "--no-pack"], "pack=False contradicts"),
        (["--trials-per-node", "0"], "trials_per_node"),
    ],
)
def test_what_cannot_be_packed_is_refused(here, flags, said):
    assert said in here.ddpw("sweep", *flags, "--grid", "i=0", *GATED, code=2).stderr
    assert not here.jobs()


def test_a_single_job_ignores_the_fields(here):
    job = here.json("submit", "--trials-per-node", "4", "--cpus", "1", "--", "true")["id"]
    assert here.wait(job)["platform"]["n_cpus_per_node"] == 1
