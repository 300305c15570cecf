"""Memory: what a job is said to use, and which of its endings a memory kill explains."""

import pytest

from ddpw_hpc.machine import memory

from .. import lab as labs
from ..sandbox import PREEMPTIBLE, eventually

needs_cgroups = pytest.mark.skipif(
    labs.is_wanted() and not labs.has_cgroups(), reason="this machine cannot give the lab cgroups"
)

SURVIVOR = """
how, job = sys.argv[1], context()
if job.attempt == 0:
    if job.global_rank == job.world_size - 1:
        subprocess.run([sys.executable, "-c", "b'x' * (1 << 30)"])
        Path(how).touch()
    if how == "requeues": job.requeue()
    if how == "raises": raise ValueError("of its own")
    if how == "returns":
        until(how)
        time.sleep(3 * (job.global_rank == 0))
    while how in ("cancelled", "preempted"):
        if job.should_stop(): job.requeue()
        time.sleep(0.1)
"""


def test_a_memory_kill_gives_the_peak_and_a_figure_to_try(any_site):
    any_site.write("hog.py", "import time\nheld = b'x' * 900 * 2**20\ntime.sleep(600)")
    status = any_site.wait(any_site.submit("--mem", "300M", "hog.py"))
    assert (status["state"], status["attempt"]) == ("failed", 0)
    for words in ("ran out of memory", "against 300 MiB allowed", "Try mem_per_node="):
        assert words in status["explanation"]


@needs_cgroups
def test_a_kill_that_the_job_survives_never_replaces_its_ending(cluster):
    cluster.script(SURVIVOR)
    flags = {
        "cancelled": ["--partition", "cpu", "--set", "retry=1"],
        "preempted": PREEMPTIBLE,
        "requeues": ["--partition", "cpu"],
        "raises": ["--partition", "cpu"],
        "returns": ["--nodes", "2", "--set", "slurm_additional_parameters.exclude=n1"],
    }
    jobs = {
        how: cluster.json("submit", "--mem", "200M", *more, "main.py", how)
        for how, more in flags.items()
    }
    child = cluster.submit("--after", jobs["returns"]["id"], "--", "true")
    cluster.appear(*flags)
    cluster.run("scancel", jobs["cancelled"]["slurm_id"])
    cluster.preempt()
    ends = {how: cluster.wait(job["id"]) for how, job in jobs.items()}
    assert {how: (end["state"], end["attempt"]) for how, end in ends.items()} == {
        "cancelled": ("cancelled", 0),
        "preempted": ("completed", 1),
        "requeues": ("completed", 1),
        "raises": ("failed", 0),
        "returns": ("completed", 0),
    }
    assert "ValueError: of its own" in ends["raises"]["message"]
    for end in ends.values():
        assert "1 of its processes was killed" in end["explanation"]
    assert cluster.wait(child)["state"] == "completed"


@needs_cgroups
@pytest.mark.torch
def test_the_kill_of_a_loaders_worker_a_pools_worker_or_a_trial_is_named(cluster):
    cluster.write("hog.py", "def hog(mb: int): return len(b'x' * (mb << 20))")
    cluster.write(
        "loader.py",
        """
        import torch, hog
        list(torch.utils.data.DataLoader([2000], None, num_workers=1, collate_fn=hog.hog))
        """,
    )
    cluster.write(
        "pool.py",
        """
        import concurrent.futures, hog
        concurrent.futures.ProcessPoolExecutor(1).submit(hog.hog, 2000).result()
        """,
    )
    jobs = [cluster.submit("--mem", "700M", script) for script in ("loader.py", "pool.py")]
    grid = ["--detach", "--mem", "700M", "--grid", "mb=1,2000,2", "hog.py:hog"]
    sweep = cluster.ddpw("sweep", *grid).stdout.strip()
    for job in (*jobs, sweep):
        said = cluster.wait(job)["explanation"]
        for words in ("ran out of memory", "against 700 MiB allowed", "Try mem_per_node=2"):
            assert words in said
    assert [row["result"] for row in cluster.json("result", sweep, code=1)] == [
        1 << 20,
        None,
        2 << 20,
    ]


@pytest.mark.slow
def test_memory_that_ranks_share_is_counted_once(anywhere):
    anywhere.write("site/ballast.py", "held = b'x' * (150 << 20)")
    anywhere.write("main.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    flags = [
        "--procs",
        "6",
        "--set",
        "preload=['ballast']",
        "--env",
        f"PYTHONPATH={anywhere.dir}/site",
    ]
    job = anywhere.submit(*flags, "main.py")
    eventually(lambda: len(anywhere.processes("ddpw_node.py")) > 7)
    eventually(lambda: anywhere.json("status", job)["usage"])
    anywhere.write("go")
    assert 150 << 20 < anywhere.wait(job)["usage"][0]["peak_memory"] < 300 << 20


def test_a_cgroup_of_version_2_is_read(tmp_path):
    """The lab has only version 1, so these files follow the kernel's manual."""
    own = "system.slice/slurmstepd.scope/job_7/step_0/user/task_0"
    task = tmp_path / own
    task.mkdir(parents=True)
    (tmp_path / "membership").write_text(f"0::/{own}\n")
    (task / "memory.current").write_text("1000\n")
    (task / "memory.stat").write_text("anon 600\nactive_file 100\ninactive_file 250\n")
    (task / "memory.events").write_text("low 0\noom 3\noom_kill 2\n")
    (task / "memory.max").write_text("max\n")
    (task.parent / "memory.max").write_text("4096\n")
    found = memory.step_cgroup(tmp_path / "membership", tmp_path)
    assert (found.used(), found.limit(), found.kills(), found.most_used()) == (650, 4096, 2, None)
