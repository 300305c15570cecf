"""A pool of hosts without Slurm. Their GPUs are a stand-in's: four on n1, and two on `box`."""

import pytest

from ..laptop import TORCH_PYTHON, Laptop
from ..sandbox import eventually


@pytest.fixture
def pool(laptop):
    return laptop.with_gpus().configure(box={}, n1={})


def test_jobs_take_whole_gpus_in_turn_and_need_no_caller(pool):
    def submit(name, gpus, **options):
        note = f"echo $CUDA_VISIBLE_DEVICES >{pool.shared}/{name}.mask; {pool.hold(name)}"
        return pool.ddpw("submit", "--gpus", gpus, "--", "sh", "-c", note, **options).stdout.strip()

    pool.release("busy-n2-0")
    first = submit("first", "1")
    eventually(lambda: pool.has_begun("first"))
    second = submit("second", "1")
    waiting = pool.json("status", second)
    assert waiting["state"] == "pending" and "GPU" in waiting["message"]
    assert "0/2" in pool.json("targets")[1]["free"]
    pool.run("pkill", "-KILL", "-f", f"supervise.*{first}", host="n2", cwd="/")
    eventually(lambda: pool.has_begun("second"))
    assert [(pool.shared / f"{n}.mask").read_text() for n in ("first", "second")] == ["1\n"] * 2
    assert pool.wait(first)["reason"] == "worker_lost"


def test_placement_follows_the_request_and_gives_its_reasons(pool):
    pool.configure(cluster={})
    large, spilled, refusal, elsewhere = pool.python(f"""
        def host(): return os.uname().nodename
        def hold(): subprocess.run({pool.hold("a")!r}, shell=True)
        if __name__ == "__main__":
            out(remote(host, target="remote", gpu_memory_gb=40).run())
            remote(hold, target="box", gpus=2).submit()
            out(remote(host, target="box", gpus=1, fallback_targets=["n1"]).run())
            failure(remote(host, target="remote", frameworks={{"jax": ">=0.4"}}).run)
            other = Client(home="../other", config=os.environ["DDPW_HOME"] + "/config.toml")
            job = remote(host, gpus=3, fallback_targets=["box", "n1"], client=other).start()
            out([job.result(), other.jobs() == [job], job in Client().jobs()])
    """)
    assert (large, spilled, elsewhere) == ("n1", "n1", ["n1", True, False])
    assert list(refusal["reasons"]) == ["box", "n1", "cluster"]
    assert all("framework 'jax' not installed" in why for why in refusal["reasons"].values())
    plan = pool.ddpw("plan", "--target", "remote", "--gpus", "3").stdout
    assert "n1 *" in plan and "general" in plan and "never" in plan.split("box")[1]


def test_a_job_may_wait_for_a_target_to_be_joined(laptop):
    laptop.aim("remote")
    flags = ["--set", "worker_labels.room=attic", "--", "hostname"]
    assert "ddpw join" in laptop.ddpw("submit", *flags, code=2).stderr
    job, other = (laptop.submit("--set", "on_unschedulable=queue", *flags) for _ in range(2))
    assert "No target can take it yet" in laptop.ddpw("status", job).stdout
    assert laptop.json("cancel", other)["cancelled"]
    laptop.ddpw("join", "box", "--kind", "host", "--label", "room=attic")
    assert laptop.ddpw("logs", "-f", job).stdout == "n2\n"
    assert [row["state"] for row in laptop.json("ls")] == ["cancelled", "completed"]


def test_a_sweep_is_split_by_capacity_and_retried_where_it_failed(pool):
    pool.aim("remote")
    first, second, logs, saved = pool.python("""
        def trial(n):
            print("trial", n)
            (context().output_dir / "n").write_text(str(n))
            assert n != 10 or context().attempt
            return os.uname().nodename
        if __name__ == "__main__":
            sweep = remote(trial, platform=P(n_gpus_per_node=1)).submit_map(range(12))
            sweep.wait()
            out(sweep.failed)
            out(sweep.retry_failed().results())
            out([trial.logs() for trial in sweep])
            out([(trial.output_dir / "n").read_text() for trial in sweep])
    """)
    assert first == [10] and sorted(second) == ["n1"] * 8 + ["n2"] * 4
    assert logs == [f"trial {n}\n" for n in range(12)] and saved == list(map(str, range(12)))


@pytest.mark.torch
def test_ddp_on_two_hosts_takes_both_or_neither(laptop):
    private = {"interpreter": TORCH_PYTHON, "job_root": str(laptop.lab.path / "local/ddpw")}
    laptop.with_gpus().configure(box=private, n1=private)
    laptop.submit("--gpus", "2", "--", "sh", "-c", laptop.hold("blocker"))
    job = laptop.python("""
        def train(*, global_rank):
            import torch
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
            model(torch.tensor([[global_rank + 1.0]])).sum().backward()
            return os.uname().nodename, model.module.weight.grad.item()
        if __name__ == "__main__":
            both = Platform(target="remote", device="cpu", n_nodes=2, n_gpus_per_node=1)
            out(Wrapper(both).submit(train).id)
    """)
    assert "only while a caller waits" in laptop.ddpw("status", job).stdout
    assert "4/4" in laptop.json("targets")[2]["free"]
    laptop.release("blocker")
    results = laptop.python(f"out(Job.load({job!r}).results())", name="later.py")
    assert sorted(results) == [["n1", 1.5], ["n2", 1.5]]


def test_hosts_agree_without_a_caller_and_a_failure_ends_all(pool):
    pool.aim("remote")
    pool.script(
        f"""
        c = context()
        subprocess.run({pool.hold("go")!r}, shell=True)
        if c.attempt == 0 and c.global_rank == 1: sys.exit(7)
        def nap(): time.sleep(0.01)
        calls = 0
        while not c.should_stop(): calls += 1; nap()
        print(calls)
        """,
        "job.py",
    )
    job = pool.submit("--nodes", "2", "--set", "timeout_seconds=12", "job.py")
    eventually(lambda: pool.has_begun("go"))
    assert len(pool.json("stack", job)[0]["hosts"]) >= 1
    pool.release("go")
    eventually(lambda: len(list(pool.far_home.glob(f"jobs/{job}.0/*/*/done-*"))) == 2)
    status = pool.wait(job)
    assert (status["exit_code"], status["rank"], status["target"]) == (7, 1, "box, n1")
    pool.ddpw("retry", job)
    assert pool.wait(job)["state"] == "completed"
    assert len(set(pool.json("logs", job).values())) == 1
    broken = pool.ddpw(
        "run", "--nodes", "2", "--setup", "[ $(hostname) = n2 ]", "--", "true", code=1
    )
    assert "setup command" in broken.stderr


def test_a_rebooted_host_makes_worker_lost(private_cluster, tmp_path):
    lab = private_cluster(accounting=False).lab
    laptop = Laptop(tmp_path, lab).configure(box={}, n1={})
    first_time = "[ $DDPW_ATTEMPT = 1 ] || {{ {}; }}".format
    plain = laptop.submit("--", "sh", "-c", laptop.hold("a"))
    retried = laptop.submit("--set", "retry=1", "--", "sh", "-c", first_time(laptop.hold("b")))
    laptop.aim("remote")
    spanning = laptop.submit(
        "--nodes", "2", "--set", "retry=1", "--", "sh", "-c", first_time(laptop.hold("c"))
    )
    eventually(lambda: all(map(laptop.has_begun, "abc")))
    lab("crash", "n2")
    assert laptop.json("status", plain)["state"] == "unknown"
    lab("boot", "n2")
    assert laptop.wait(plain)["reason"] == "worker_lost"
    for job in (retried, spanning):
        status = laptop.wait(job)
        assert (status["state"], status["attempt"]) == ("completed", 1)
        assert "lost" in status["explanation"]
