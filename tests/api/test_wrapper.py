"""Wrapper, @wrapper and Job, as a DDPW program or a new one uses them."""

import pytest

from ..sandbox import AWKWARD


@pytest.mark.torch
def test_ddp_training_matches_one_process(anywhere):
    weights, alone, places = anywhere.python("""
        import torch
        from ddpw_hpc import functional as DF

        def train(lr, *, global_rank=0, local_rank=0, platform=None):
            data = torch.utils.data.TensorDataset(torch.randn(32, 3), torch.randn(32, 1))
            model = torch.nn.Linear(3, 1)
            rows = list(range(32))
            if platform:
                model = DF.to(model, local_rank)
                rows = list(DF.get_dataset_sampler(data, global_rank, platform))
            optimiser = torch.optim.SGD(model.parameters(), lr=lr)
            for _ in range(5):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(model(data[rows][0]), data[rows][1]).backward()
                optimiser.step()
            return next(model.parameters()).detach()[0], os.uname().nodename

        if __name__ == "__main__":
            results = Wrapper(P(n_nodes=2, n_procs_per_node=2)).start(train, 0.1).results()
            torch.manual_seed(1889)
            out([[w.tolist() for w, _ in results], train(0.1)[0].tolist(), [h for _, h in results]])
    """)
    assert weights == [pytest.approx(alone, abs=1e-6)] * 4
    assert len(set(places)) == (2 if anywhere.lab else 1)


@pytest.mark.parametrize("protocol", ["tcp", "file"])
@pytest.mark.torch
def test_subgroups_and_helpers_across_cpu_ranks(anywhere, protocol):
    results = anywhere.python(f"""
        from ddpw_hpc import functional as DF

        @wrapper(P(n_nodes=2, n_procs_per_node=2, ipc_groups=[[0, 3], [1, 2]],
                   ipc_protocol={protocol!r}, master_addr="localhost"))
        def task(*args, **kwargs):
            import torch
            rank = kwargs["global_rank"]
            total = torch.tensor(10**rank)
            torch.distributed.all_reduce(total, group=kwargs["group"])
            layer = torch.nn.Linear(1, 1, bias=False)
            layer.weight.data.fill_(rank)
            layer.weight.grad = torch.full((1, 1), 2.0 * rank)
            DF.average_params_grads(layer, grads=True)
            return [sorted(kwargs), total.item(), layer.weight.item(), layer.weight.grad.item()]

        if __name__ == "__main__":
            out(task().results())
    """)
    names = ["global_rank", "group", "local_rank", "platform"]
    assert results == [[names, total, 1.5, 3.0] for total in (1001, 110, 110, 1001)]


@pytest.mark.torch
def test_functional_in_one_process(here):
    assert here.python("""
        import random, numpy, torch
        from ddpw_hpc import functional as DF

        def draw():
            DF.seed_generators(3)
            return random.random(), numpy.random.rand(), torch.rand(1).item()

        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        optimiser = torch.optim.Adam(model.parameters())
        model(torch.rand(4, 2)).sum().backward()
        optimiser.step()
        DF.optimiser_to(optimiser, torch.device("meta"))
        DF.set_device(0, Platform())
        DF.set_default_device(0, Platform())
        out([
            draw() == draw(),
            [DF.has_batch_norm(model), DF.has_batch_norm(model[0])],
            {t.device.type for state in optimiser.state.values() for t in state.values()},
            [DF.device(model), DF.device(torch.nn.ReLU()), torch.zeros(1).device],
            DF.to(model, 0, device=Device.from_str("CPU")) is model,
            DF.get_dataset_sampler(range(4), 0, Platform()),
        ])
    """) == [True, [True, False], "{'meta'}", ["cpu"] * 3, True, None]


@pytest.mark.torch
def test_a_single_local_rank_runs_in_the_caller(here):
    same, seen, logs, leaked, error = here.python("""
        import threading
        import torch.distributed as dist

        def task(seen, lock, group):
            dist.barrier(group)
            seen.append(context().world_size)
            print("hello")
            return os.getpid()

        seen, calls = [], Wrapper(Platform(device="cpu"))
        calls.start(task, seen, threading.Lock())
        job = calls.start(task, seen, threading.Lock())
        out(job.result() == os.getpid()); out(seen); out(Job.load(job.id).logs())
        out(["RANK" in os.environ, dist.is_initialized()])
        failure(lambda: calls.start(lambda: 1 / 0))
    """)
    assert (same, seen, logs, leaked) == (True, [1, 1], "hello\n", [False, False])
    assert (error["type"], error["rank"]) == ("RemoteError", 0)
    assert error["cause"] == "ZeroDivisionError('division by zero')"


def test_breakpoint_works_in_a_single_local_rank(here):
    source = """
        @wrapper(Platform(ipc_groups=None))
        def task(x):
            breakpoint()
            return x
        out(task(20).result())
    """
    here.python(source, input="p x + 22\nc\n")
    assert "42" in here.last.stdout and "OUT 20" in here.last.stdout


def test_cancelling_a_rank_in_its_caller_interrupts_it(here):
    here.script("Wrapper(P(ipc_groups=None)).start(lambda: Path('up').touch() or until('never'))")
    caller = here.popen("python", "main.py")
    here.appear("up")
    here.ddpw("cancel", "lambda")
    assert "KeyboardInterrupt" in caller.communicate()[1]
    assert here.json("status", "lambda")["state"] == "cancelled"


def test_an_option_that_needs_the_agent_gets_one(here):
    assert here.python("""
        calls = Wrapper(Platform(ipc_groups=None, env={"A": "b"}))
        job = calls.start(lambda: (os.getpid(), os.environ["A"]))
        out([job.result()[0] != os.getpid(), job.result()[1]])
    """) == [True, "b"]


def test_job_from_submission_to_a_later_process(anywhere):
    job, slurm_id, early = anywhere.python("""
        @wrapper(P(n_procs_per_node=2, ipc_groups=None, name="my job", console_logs="my logs"))
        def task(x, *, scale, global_rank, group):
            print("from", global_rank, group)
            (context().output_dir / f"{global_rank}.txt").write_text("kept")
            until("go")
            return x * scale + global_rank

        if __name__ == "__main__":
            job = task.submit(2, scale=10)
            try: job.result(timeout=0.2)
            except TimeoutError: out([job.id, job.slurm_id, job.state])
    """)
    assert early in ("pending", "running")
    anywhere.write("go")
    keys = [job, job[:4], "my job", *([int(slurm_id)] if anywhere.lab else [])]
    assert anywhere.python(
        f"""
        job = Job.load({job!r})
        out([job.results(), job.wait(), job.logs(rank=1), job.logs(),
             sorted(os.listdir(job.output_dir))])
        out([Job.load(key) == job for key in {keys}]); out(job.cancel())
        """,
        name="later.py",
    ) == [
        [
            [20, 21],
            "completed",
            "from 1 None\n",
            "[rank 0] from 0 None\n[rank 1] from 1 None\n",
            ["0.txt", "1.txt"],
        ],
        [True] * len(keys),
        False,
    ]
    assert (anywhere.dir / "my logs" / f"{job}_1.log").read_text() == "from 1 None\n"
    assert anywhere.jobs()[0].stat().st_mode & 0o777 == 0o700


def test_upon_finish_runs_once_and_only_on_success(anywhere):
    caller = anywhere.python("""
        def finished():
            with open("finished", "a") as file: print(os.environ.get("RANK", "caller"), file=file)

        if __name__ == "__main__":
            calls = Wrapper(P(n_procs_per_node=2, ipc_groups=None, upon_finish=finished,
                              verbose=False))
            calls.start(lambda: None).wait()
            failure(lambda: calls.run(lambda: 1 / 0))
    """)
    assert caller["type"] == "RemoteError"
    assert (anywhere.dir / "finished").read_text() == ("0\n" if anywhere.lab else "caller\n")
    assert anywhere.last.stderr == ""


def test_awkward_text_arrives_unchanged(anywhere):
    anywhere.dir = anywhere.dir / AWKWARD.replace("\\", "")
    anywhere.env["DDPW_HOME"] = str(anywhere.root / AWKWARD.replace("\\", ""))
    value = AWKWARD + "\r\n{{ x }}\n#SBATCH --hold"
    seen, name = anywhere.python(f"""
        def task(argument):
            name = os.environ.get("SLURM_JOB_NAME", {AWKWARD!r})
            return [argument, os.environ["V"], os.getcwd(), name]

        if __name__ == "__main__":
            platform = P(name={AWKWARD!r}, env={{"V": {value!r}}}, ipc_groups=None, setup="true")
            job = Wrapper(platform).submit(task, {value!r})
            out([job.result(), job.name])
    """)
    assert seen == [value, value, str(anywhere.dir), AWKWARD]
    assert name == AWKWARD
    assert AWKWARD in anywhere.ddpw("ls").stdout


@pytest.mark.slow
def test_a_result_of_500_mb(here):
    assert here.python("""
        value = Wrapper(P(ipc_groups=None)).run(lambda: b"ab" * 250_000_000)
        out([len(value), value[-2:].decode()])
    """) == [500_000_000, "ab"]
    here.ddpw("clean", "--older-than", "0", "--yes")


def test_bad_calls_fail_before_anything_is_queued(here):
    errors = here.python("""
        import threading
        def task(x, lock=None): pass
        if __name__ == "__main__":
            calls = Wrapper(P(n_procs_per_node=2))
            failure(lambda: calls.submit(task, 1, lock=threading.Lock()))
            failure(lambda: calls.submit(task))
            failure(lambda: calls.options(n_gpus_per_node=999).start(task, 1))
            failure(lambda: calls.options(target="slrm").start(task, 1))
            failure(lambda: calls.options(setup="if true; then").start(task, 1))
            failure(lambda: calls.options(source="nowhere").start(task, 1))
            failure(lambda: wrapper(task))
            failure(context)
            os.environ["PATH"] = "/nowhere"
            failure(lambda: calls.options(target="slurm").start(task, 1))
    """)
    expected = [
        "The argument 'lock' cannot be pickled",
        "missing a required argument: 'x'",
        "999 GPUs asked for (n_gpus_per_node=999",
        "Did you mean 'slurm'",
        "bash cannot parse",
        "source must be a folder",
        "A Platform is needed",
        "only inside a job",
        "there is no sbatch",
    ]
    for words, error in zip(expected, errors, strict=True):
        assert words in error["text"]
    assert list(errors[2]["reasons"]) == ["local"]
    assert here.jobs() == []


def test_too_few_cpus_or_too_little_memory_only_warns(here):
    done = here.ddpw("run", "--cpus", "9999", "--mem", "99T", "--", "true")
    assert "9999 CPUs were asked for" in done.stderr and "of memory was asked for" in done.stderr


def test_importing_and_submitting_stay_light(here):
    on_import, on_submit = here.python("""
        heavy = {"torch", "numpy", "submitit", "jinja2", "typer", "rich"}
        exec("from ddpw_hpc import *")
        out(sorted(heavy & set(sys.modules)))
        Wrapper(P(ipc_groups=None)).submit(print).wait()
        out(sorted(heavy & set(sys.modules)))
    """)
    assert on_import == on_submit == []
