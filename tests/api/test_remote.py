"""@remote, secrets and Executor."""

import pytest

from ddpw_hpc import Device, Platform, PlatformError, remote

SECRET = "hunter2-and-then-some"


def test_every_way_to_call(anywhere):
    plain, ran, submitted, mapped, spec = anywhere.python("""
        @remote(target=os.environ["TARGET"], cpu_cores=1, memory_gb=1)
        def train(lr: float, epochs: int = 200):
            if folder := os.environ.get("DDPW_OUTPUT_DIR"):
                Path(folder, "model.bin").write_bytes(b"weights")
            print("training")
            return {"steps": {lr * epochs}, "on": os.environ.get("DDPW_ACCELERATOR"),
                    "torch": "torch" in sys.modules}

        if __name__ == "__main__":
            out(train(0.5)); out(train.run(0.5, epochs=2))
            job = train.options(name="other").submit(1j)
            out([job.result()["steps"], job.name, os.listdir(job.output_dir)])
            out([r["steps"] for r in train.map([1, (2, 3)])])
            spec = train.spec(0.1, epochs=3)
            out([spec.name, spec.args, spec.kwargs, spec.platform.mem_per_node])
    """)
    assert plain == {"steps": "{100.0}", "on": None, "torch": False}
    assert ran == {"steps": "{1.0}", "on": "cpu", "torch": False}
    assert submitted == ["{200j}", "other", ["model.bin"]]
    assert mapped == ["{200}", "{6}"]
    assert spec == ["train", [0.1], {"epochs": 3}, 1]
    assert anywhere.last.stdout.count("training") == 2


@pytest.mark.torch
def test_a_function_that_creates_its_own_process_group(anywhere):
    assert anywhere.python("""
        @remote(P(), nodes=2, procs_per_node=2)
        def all_reduce_check(base=1):
            import torch, torch.distributed as dist
            dist.init_process_group(os.environ["DDPW_COMM_BACKEND"])
            t = torch.tensor([float(dist.get_rank() + base)])
            dist.all_reduce(t)
            return {"world": dist.get_world_size(), "sum": t.item()}

        if __name__ == "__main__":
            out(all_reduce_check.run())
            out([r["sum"] for r in all_reduce_check.map(range(5), parallelism=1)])
    """) == [{"world": 4, "sum": 10.0}, [6, 10, 14, 18, 22]]


def test_options_and_their_spellings():
    function = remote(
        gpus=2, cpu_cores=8, memory_gb=16, nodes=3, procs_per_node=1, comm_backend="gloo"
    )(abs)
    assert function.platform == Platform(
        n_gpus_per_node=2,
        n_cpus_per_node=8,
        mem_per_node=16,
        n_nodes=3,
        n_procs_per_node=1,
        backend="gloo",
    )
    assert function.options(accelerator="cpu", gpus=0).platform.device is Device.CPU
    assert (function(-2), remote(abs)(-3), function.__name__) == (2, 3, "abs")
    with pytest.raises(PlatformError, match="Did you mean 'gpus'"):
        function.options(gpu=1)
    with pytest.raises(PlatformError, match="same option"):
        remote(gpus=1, n_gpus_per_node=1)


def test_secrets_arrive_are_masked_and_are_never_stored(anywhere):
    (anywhere.dir / "key.txt").write_text(f"file-{SECRET}\n")
    error = anywhere.python(
        """
        LATE = os.environ["TOKEN"]
        @remote(P(secrets={"TOKEN": "env://TOKEN", "KEY": "file://key.txt"}))
        def task():
            assert (os.environ["KEY"], os.environ["TOKEN"]) == ("file-" + LATE, LATE)
            for letter in f"<{LATE}>\\n":
                os.write(1, letter.encode()); time.sleep(0.005)
            subprocess.run("echo $KEY", shell=True)
            raise ValueError(LATE)
        if __name__ == "__main__":
            failure(task.run)
        """,
        env={"TOKEN": SECRET},
    )
    assert "ValueError: ***" in error["text"]
    assert anywhere.last.stdout.startswith("<***>\n***\n")
    assert SECRET not in anywhere.last.stdout + anywhere.last.stderr
    stored = [path for path in anywhere.home.rglob("*") if path.is_file()]
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []


def test_a_secret_that_is_missing_or_would_be_stored_is_refused(here):
    errors = here.python(
        """
        task = remote(print, secrets=["TOKEN"])
        failure(lambda: task.submit(os.environ["TOKEN"]))
        failure(lambda: task.options(secrets=["ABSENT"]).submit())
        failure(lambda: task.options(secrets={"TOKEN": os.environ["TOKEN"]}))
        """,
        env={"TOKEN": SECRET},
    )
    for error, words in zip(
        errors, ["would be stored", "it is not set", "must be a reference"], strict=True
    ):
        assert words in error["text"] and SECRET not in error["text"]
    assert here.jobs() == []


def test_executor_works_with_as_completed_and_wait(anywhere):
    assert anywhere.python("""
        import concurrent.futures as cf
        def task(x):
            if x == 0: until("go")
            return 6 // (x - 2)
        if __name__ == "__main__":
            with Executor(P(), max_workers=3) as pool:
                slow, good, bad = futures = [pool.submit(task, x) for x in range(3)]
                out(cf.wait(futures, return_when=cf.FIRST_EXCEPTION).done <= {good, bad})
                out([good.result(), repr(bad.exception().__cause__.__class__), slow.done()])
                Path("go").touch()
                out(len(list(cf.as_completed(futures))))
                out(list(pool.map(pow, [2, 3], [3, 2])))
            failure(lambda: pool.submit(task, 1))
    """)[:4] == [True, [-6, "<class 'ZeroDivisionError'>", False], 3, [8, 9]]
    assert "has been shut down" in anywhere.last.stdout


def test_executor_holds_work_back_and_cancels_it(here):
    assert here.python("""
        import concurrent.futures as cf
        with Executor(P(), max_workers=1) as pool:
            first = pool.submit(until, "go")
            second, third = pool.submit(Path("second").touch), pool.submit(abs, -3)
            out(second.cancel())
            Path("go").touch()
            cf.wait([first, second, third])
        out([third.result(), os.path.exists("second")])
    """) == [True, [3, False]]
    assert len(here.jobs()) == 2
