"""Programs for submitit give the same answers under ours, or are told what is not supported."""

import re
import shutil
import textwrap

import pytest

from ..sandbox import REPOSITORY, eventually, outputs

OURS = "from ddpw_hpc.integrations import submitit\n"
THEIRS = "import submitit\n"


def start(sandbox, first_line, source, name):
    return sandbox.popen("python", sandbox.script(first_line + textwrap.dedent(source), name).name)


def finish(sandbox, process):
    eventually(lambda: process.poll() is not None or sandbox.hurry())
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stdout + stderr
    return outputs(stdout)


def ours(sandbox, source):
    return finish(sandbox, start(sandbox, OURS, source, "ours.py"))


def under_both(sandbox, source):
    """What a program passes to `out`, which has to be the same whichever submitit it imports."""
    theirs = start(sandbox, THEIRS, source, "theirs.py")
    found = ours(sandbox, source)
    assert found == finish(sandbox, theirs)
    return found


@pytest.mark.slow
def test_jobs_arrays_batches_and_failures_are_as_under_submitit(anywhere):
    found = under_both(
        anywhere,
        """
        import asyncio, functools, pickle
        from submitit.core.utils import FailedJobError
        def work(x, y=1):
            print("to-out", x); print("to-err", x, file=sys.stderr)
            env = submitit.JobEnvironment()
            return [x / y, env.job_id, str(env.paths.folder)]
        def raised(call):
            try: call()
            except Exception as error: return type(error).__name__
        def lines(log): return [line for line in log.splitlines() if line.startswith("to-")]
        if __name__ == "__main__":
            executor = submitit.AutoExecutor("logs/%j", cluster=os.environ["TARGET"])
            executor.update_parameters(timeout_min=3, slurm_array_parallelism=2, mem_gb=None)
            one = executor.submit(work, 6, y=2)
            jobs = [one, *executor.map_array(work, [1, 2, 3], [1, 0, 2, 9])]
            sequence = submitit.helpers.FunctionSequence()
            sequence.add(submitit.helpers.CommandFunction(["echo", "a"]), "b c", d=1)
            with executor.batch():
                mixed = [executor.submit(sequence), executor.submit(functools.partial(pow, 2), 5)]
                out(raised(lambda: mixed[0].job_id))
            out(len(list(submitit.helpers.as_completed(jobs + mixed, poll_frequency=0.2))))
            bad = jobs.pop(2)
            out([job.result()[0] for job in jobs] + [job.result() for job in mixed])
            out([job.result()[1:] == [job.job_id, str(job.paths.folder)] for job in jobs])
            out([[lines(job.stdout()), lines(job.stderr())] for job in jobs])
            out([lines(job.paths.stdout.read_text()) for job in jobs])
            out([raised(bad.result), isinstance(bad.exception(), FailedJobError), one.exception()])
            out(["ZeroDivisionError" in text for text in (str(bad.exception()), bad.stderr())])
            copy, call = pickle.loads(pickle.dumps(jobs[2])), jobs[2].submission()
            out([copy.done(), copy.results()[0][0], call.function.__name__, call.args])
            out([type(one).__name__, one.num_tasks, one.task_id, raised(lambda: one.task(1))])
            out(asyncio.run(one.awaitable().result())[0])
            out(raised(lambda: executor.update_parameters(slurm_partiton="x")))
            out(type(one)("logs/%j", jobs[1].job_id).result()[0])
            debug = submitit.AutoExecutor("logs", cluster="debug").submit(pow, 2, 2)
            out([debug.state, debug.result(), debug.state])
        """,
    )
    assert found[2:4] == [[3, 1, 1.5, ["a b c --d=1"], 32], [True] * 3]
    assert found[4][0] == [["to-out 6"], ["to-err 6"]]
    assert found[6] == ["FailedJobError", True, None]


def test_tasks_on_two_nodes_see_the_same_job_through_either_submitit(cluster):
    single, in_array, shape = under_both(
        cluster,
        """
        FACTS = "job_id array_task_id hostname hostnames num_nodes num_tasks node global_rank"
        def facts(env): return [getattr(env, n) for n in [*FACTS.split(), "local_rank", "cluster"]]
        def look(_=None):
            import submitit as real
            env, theirs = submitit.JobEnvironment(), real.JobEnvironment()
            assert facts(env) == facts(theirs) and env.paths.stdout == theirs.paths.stdout
            grouped = [name for name in os.environ if "RANK" in name or "TORCHELASTIC" in name]
            real.helpers.TorchDistributedEnvironment().export()
            group = submitit.helpers.TorchDistributedEnvironment().export(overwrite=True)
            exported = [os.environ[name] for name in ("MASTER_ADDR", "RANK", "LOCAL_WORLD_SIZE")]
            return [env.job_id, *facts(env)[1:], grouped, exported, os.environ["FROM_SETUP"]]
        if __name__ == "__main__":
            executor = submitit.AutoExecutor("logs")
            executor.update_parameters(nodes=2, tasks_per_node=2, cpus_per_task=2, mem_gb=0.5)
            executor.update_parameters(name="shape", timeout_min=9, slurm_time=4)
            executor.update_parameters(slurm_comment="a b")
            executor.update_parameters(slurm_nodelist="n1,n2", slurm_setup=["export FROM_SETUP=1"])
            one, array = executor.submit(look), executor.map_array(look, [0, 1])
            line = ["squeue", "-h", "-t", "all", "-j", one.job_id, "-o", "%j %l %D %C %m %k"]
            for job in one, array[1]:
                out([[seen[0] == job.job_id, *seen[1:]] for seen in job.results()])
            out([subprocess.check_output(line, text=True), array[1].task(3).result()[7]])
        """,
    )
    assert single[3][:9] == [True, None, "n2", ["n1", "n2"], 2, 4, 1, 3, 1]
    assert in_array[0][:2] == [True, "1"] and shape == ["shape 4:00 2 8 512M a b\n", 3]


COUNT = """
    def wait_for_signal():
        # submitit's own timer starts before its handler is set, so a short limit would be a race.
        if submitit.__name__ == "submitit": signal.raise_signal(signal.SIGUSR2)
        time.sleep(600)
    class Count(submitit.helpers.Checkpointable):
        saves = 0
        def __call__(self, needed, tag="x"):
            print("begins at", self.saves, flush=True)
            Path(f"up-{tag}").touch()
            if self.saves < needed: wait_for_signal()
            return self.saves
        def checkpoint(self, *args, **kwargs):
            self.saves += 1
            return super().checkpoint(*args, **kwargs)
    class Declines(Count):
        def checkpoint(self, *args, **kwargs): return None
    def outcome(job):
        error = job.exception()
        begins = [line for line in job.stdout().splitlines() if line.startswith("begins")]
        return [type(error).__name__ if error else job.results(), begins]
"""


@pytest.mark.slow
def test_time_limits_are_counted_as_under_submitit(here):
    source = """
    if __name__ == "__main__":
        executor = submitit.LocalExecutor("logs", max_num_timeout=1)
        minutes = 5 if submitit.__name__ == "submitit" else 0.1
        executor.update_parameters(timeout_min=minutes, signal_delay_s=3)
        jobs = [executor.submit(Count(), 1), executor.submit(Count(), 2)]
        jobs += [executor.submit(Declines(), 1), executor.submit(wait_for_signal)]
        for job in jobs: out(outcome(job))
        out(jobs[1].submission().function.saves)
    """
    assert under_both(here, COUNT + source) == [
        [[1], ["begins at 0", "begins at 1"]],
        ["FailedJobError", ["begins at 0", "begins at 1"]],
        ["FailedJobError", ["begins at 0"]],
        ["FailedJobError", []],
        2,
    ]


def test_checkpointables_continue_after_a_preemption_which_is_no_timeout(cluster):
    source = """
    if __name__ == "__main__":
        import submitit as real
        class Theirs(real.helpers.Checkpointable):
            step = 0
            def __call__(self):
                if self.step: return "continued"
                self.step = 1
                Path("up-remote").touch()
                time.sleep(600)
        where = dict(partition="scavenge", slurm_additional_parameters={"nodelist": "n1"})
        through_remote = remote(Theirs(), target="slurm", **where).submit()
        executor = submitit.AutoExecutor("logs", slurm_max_num_timeout=0)
        executor.update_parameters(slurm_partition="scavenge", slurm_nodelist="n1", timeout_min=60)
        jobs = [*executor.map_array(Count(), [1, 1], "ab"), executor.submit(Declines(), 1, "c")]
        executor.update_parameters(tasks_per_node=2)
        jobs.append(executor.submit(Count(), 1, tag="d"))
        for job in jobs: out(outcome(job))
        out(through_remote.result())
    """
    process = start(cluster, OURS, COUNT + source, "ours.py")
    cluster.appear("up-a", "up-b", "up-c", "up-d", "up-remote")
    cluster.preempt()
    twice = ["begins at 0", "begins at 1"]
    assert finish(cluster, process) == [
        [[1], twice],
        [[1], twice],
        ["FailedJobError", ["begins at 0"]],
        [[1, 1], twice * 2],
        "continued",
    ]


def test_a_launcher_script_continues_on_two_nodes_after_slurms_time_limit(cluster):
    """As in many research projects, the methods import the real submitit and make a new object."""
    source = """
    class Trainer:
        def __init__(self, begun): self.begun = begun
        def __call__(self):
            import submitit
            env = submitit.JobEnvironment()
            if not self.begun: time.sleep(600)
            return [self.begun == env.job_id, env.node, env.global_rank, env.num_tasks]
        def checkpoint(self):
            import submitit
            return submitit.helpers.DelayedSubmission(Trainer(submitit.JobEnvironment().job_id))
    if __name__ == "__main__":
        executor = submitit.AutoExecutor(Path("runs/%j"), slurm_max_num_timeout=30)
        executor.update_parameters(nodes=2, timeout_min=1, slurm_signal_delay_s=120)
        out(executor.submit(Trainer(None)).results())
    """
    assert ours(cluster, source) == [[True, 0, 0, 2], [True, 1, 1, 2]]


@pytest.mark.slow
def test_a_local_arrays_jobs_run_at_once_and_keep_all_their_output(here):
    source = """
    def meet(index, folder):
        Path(folder, str(index)).touch()
        for other in range(5): until(f"{folder}/{other}")
        print("line\\n" * 50000 + "last", file=sys.stderr)
    if __name__ == "__main__":
        os.mkdir(submitit.__name__)
        jobs = submitit.LocalExecutor("logs").map_array(meet, range(5), [submitit.__name__] * 5)
        submitit.helpers.monitor_jobs(jobs, poll_frequency=0.2, test_mode=True)
        out([[job.result(), job.state, len(job.stderr())] for job in jobs])
    """
    assert under_both(here, source) == [[None, "FINISHED", 250005]] * 5


def test_importing_ddpw_hpc_loads_no_integration(here):
    source = "import sys, ddpw_hpc; from ddpw_hpc import remote; print(*sys.modules)"
    assert not re.findall("submitit|integrations", here.run("python", "-c", source).stdout)


def test_a_packed_array_keeps_its_jobs_apart_and_can_be_waited_for(cluster):
    states, ids, after, refused = ours(
        cluster,
        """
        def work(index):
            Path(f"up-{index}").touch()
            if index == 0: time.sleep(600)
            return [submitit.JobEnvironment().job_id, os.environ["SLURM_JOB_ID"]]
        if __name__ == "__main__":
            executor = submitit.SlurmExecutor("logs/%A/%a")
            executor.update_parameters(array_parallelism=1, time=60)
            jobs = executor.map_array(work, range(4))
            until("up-0")
            before = [job.state for job in jobs]
            jobs[2].cancel(); jobs[0].cancel()
            kinds = [type(job.exception()).__name__ for job in jobs]
            out([before, [job.state for job in jobs], kinds, os.path.exists("up-2")])
            out([[job.job_id, *job.result()] for job in jobs[1::2]])
            later, base, children = submitit.SlurmExecutor("logs"), jobs[0].job_id[:-2], []
            for dependency in f"afterok:{base}", f"afterany:{jobs[3].job_id}":
                later.update_parameters(dependency=dependency)
                children.append(later.submit(int))
            out([child.wait() or child.state for child in children])
            failure(lambda: later.update_parameters(dependency=f"afterok:{base}_1"))
        """,
    )
    assert states == [
        ["RUNNING", "PENDING", "PENDING", "PENDING"],
        ["CANCELLED", "COMPLETED"] * 2,
        ["UncompletedJobError", "NoneType"] * 2,
        False,
    ]
    base = ids[0][2]
    assert ids == [[f"{base}_{index}", f"{base}_{index}", base] for index in (1, 3)]
    assert after == ["CANCELLED", "COMPLETED"] and "whose jobs share" in refused["text"]


@pytest.mark.slow
def test_an_unguarded_program_merges_streams_takes_a_snapshot_and_keeps_secrets(here):
    here.write("tracked.txt", "kept")
    here.run("sh", "-c", "git init -q . && git add tracked.txt")
    here.run("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "c")
    merged, left, copied, masked, refused = ours(
        here,
        """
        executor = submitit.AutoExecutor("logs", cluster="local")
        executor.update_parameters(stderr_to_stdout=True, slurm_teardown=["only on Slurm"])
        merged = executor.submit(lambda: print("e", file=sys.stderr))
        left = executor.submit(sys.exit, 0)
        with submitit.helpers.RsyncSnapshot(Path("copy")):
            copied = executor.submit(lambda: open("tracked.txt").read())
        os.environ["KEY"] = "".join(["hunter", "2"] * 2)
        executor.update_parameters(ddpw_secrets=["KEY"])
        secret = executor.submit(lambda: print("key", os.environ["KEY"]))
        out([merged.result(), merged.stdout(), merged.stderr(), merged.state])
        out(repr(left.exception()))
        out([copied.result(), sorted(os.listdir("copy"))])
        out([secret.result(), secret.stdout()])
        try: merged.paths.result_pickle
        except AttributeError as error: out(str(error))
        """,
    )
    assert merged == [None, "e\n", None, "FINISHED"] and copied == ["kept", [".git", "tracked.txt"]]
    assert left.startswith("UncompletedJobError") and "sys.exit()" in left
    assert "paths.result_pickle are not supported" in refused
    assert masked[1].startswith("key ") and "hunter2" not in masked[1]
    assert not [log for log in (here.dir / "logs").iterdir() if "hunter2" in log.read_text()]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("auto.update_parameters(slurm_teardown=['true'])", "teardown"),
        ("auto.update_parameters(slurm_srun_args=['-v'])", "srun_args"),
        ("auto.update_parameters(slurm_use_srun=False, nodes=2)", "use_srun"),
        ("auto.update_parameters(slurm_additional_parameters={'array': '0-3'})", "--array"),
        ("auto.update_parameters(mem_gb=4, slurm_mem_per_cpu='1G')", "mem-per-cpu"),
        ("auto.update_parameters(timeout=3)", "timeout_min"),
        ("auto.update_parameters(ddpw_sed=3)", "seed"),
        ("submitit.SlurmExecutor('x', python='apptainer exec i python').submit(int)", "python="),
        ("submitit.LocalExecutor('x').update_parameters(visible_gpus=[1])", "visible_gpus"),
        ("submitit.LocalExecutor('x').update_parameters(nodes=2)", "nodes=2"),
        ("submitit.LocalExecutor('x/%a').submit(int)", "%a"),
        ("submitit.AutoExecutor('x', cluster='chronos')", "chronos"),
        ("submitit.slurm", "submitit.slurm"),
        ("auto.submit(3)", "must be a function"),
        ("submitit.core.plugins", "plugins"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(here, monkeypatch, call, named):
    from ddpw_hpc.integrations import submitit

    here.shadow("srun", "")
    monkeypatch.setenv("PATH", here.env["PATH"])
    monkeypatch.setenv("DDPW_HOME", str(here.home))
    auto = submitit.AutoExecutor("x")
    with pytest.raises((ValueError, NameError, AttributeError, TypeError, RuntimeError)) as refusal:
        eval(call, {"auto": auto, "submitit": submitit})
    assert named in str(refusal.value) and not auto.parameters and not here.jobs()


def test_the_example_runs(cluster):
    shutil.copy(REPOSITORY / "examples/submitit_jobs.py", cluster.dir)
    shown = cluster.run("python", "submitit_jobs.py").stdout
    assert re.fullmatch(r"powers: .32, 81, 64.\nprimes: 1229\njob \d+_0 raises 2 to 5\n", shown)
