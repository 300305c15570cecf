"""map, submit_map and Sweep."""

import collections
import os
import pty
import re
import signal

import pytest

from ..sandbox import eventually


@pytest.mark.slow
def test_each_trial_is_a_clean_process(anywhere):
    results, logs, files, seeded = anywhere.python("""
        import random, numpy.random
        SEEN = []
        @remote(P())
        def trial(x, scale=1):
            SEEN.append(x)
            print("trial", x)
            (context().output_dir / f"{x}.txt").touch()
            return x * scale, SEEN, random.random(), numpy.random.rand(), b"x" * 9999
        if __name__ == "__main__":
            sweep = trial.submit_map(range(6), parallelism=2, scale=10)
            out([r[:4] for r in sweep.results()])
            out(sweep[4].logs()); out(os.listdir(sweep[-1].output_dir))
            out([r[2:4] for r in trial.options(seed=1).map([0, 1])])
    """)
    assert [r[:2] for r in results] == [[10 * x, [x]] for x in range(6)]
    assert len({draw for r in results for draw in r[2:]}) == 12
    assert (logs, files) == ("trial 4\n", ["5.txt"])
    assert seeded[0] == seeded[1]


@pytest.mark.torch
def test_wrapped_multi_node_trials_and_a_failure_among_them(anywhere):
    first, error, last = anywhere.python("""
        def trial(x, global_rank):
            import torch
            if (x, global_rank) == (2, 3): raise OSError("no data")
            total = torch.tensor(x)
            torch.distributed.all_reduce(total)
            return total.item()
        if __name__ == "__main__":
            calls = Wrapper(P(n_nodes=2, n_procs_per_node=2))
            out(calls.map(trial, [1, 2, 3], parallelism=1, return_exceptions=True))
    """)
    assert (first, last) == (4, 12) and "Rank 3" in error and "no data" in error


@pytest.mark.slow
def test_failures_spare_the_other_trials_and_only_they_run_again(anywhere):
    error, kept, after, table = anywhere.python("""
        import ctypes
        @remote(P(timeout_seconds=4))
        def trial(x):
            with open("runs", "a") as file: print(x, file=file)
            if not os.path.exists("mended"):
                if x == 1: raise KeyError(x)
                if x == 3: ctypes.string_at(0)
                if x == 4: time.sleep(600)
            return -x
        if __name__ == "__main__":
            try: trial.map(range(6), parallelism=2)
            except RemoteError as caught: error = caught
            out([error.failed, str(error), repr(error.__cause__)])
            sweep = Sweep.load(error.sweep.id)
            values = sweep.results(return_exceptions=True)
            out([[t.state for t in sweep], [v for v in values if type(v) is int], sweep.failed])
            Path("mended").touch()
            out([sweep.retry_failed().results(), sweep.failed, sweep.state]); out(sweep.table()[5])
    """)
    assert (
        error[0] == [1, 3, 4]
        and "3 of 6 trials failed: 1, 3-4" in error[1]
        and error[2] == "KeyError(1)"
    )
    states = ["completed", "failed", "completed", "failed", "timeout", "completed"]
    assert kept == [states, [0, -2, -5], [1, 3, 4]]
    assert after == [[0, -1, -2, -3, -4, -5], [], "completed"]
    assert table.pop("seconds") > 0
    assert table == {
        "index": 5,
        "parameters": {"x": 5},
        "state": "completed",
        "result": -5,
        "error": None,
        "metrics": {},
    }
    assert sorted((anywhere.dir / "runs").read_text().split()) == list("011233445")


def test_a_trial_that_kills_its_agent_fails_alone(anywhere):
    job = anywhere.python("""
        trial = remote(lambda x: x or os.kill(os.getppid(), 9), platform=P())
        out(trial.submit_map([1, 0, 2], parallelism=1).id)
    """)
    anywhere.wait(job)
    assert [row["result"] for row in anywhere.json("result", job, code=1)] == [1, None, 2]


def test_a_memory_kill_fails_one_trial_and_a_fresh_worker_follows_with_no_caller(cluster):
    cluster.write(
        "hog.py",
        "import time\ndef hog(mb: int):\n    held = b'x' * (mb << 20)\n    time.sleep(mb // 2)",
    )
    flags = ["--mem", "300M", "--parallelism", "1", "--grid", "mb=1,900,1"]
    job = cluster.ddpw("sweep", "--detach", "hog.py:hog", *flags).stdout.strip()
    eventually(lambda: cluster.hurry() or list(cluster.home.glob("jobs/*/launch-0/end.json")))
    errors = [row["error"] for row in cluster.json("result", job, code=1)]
    assert errors[::2] == [None, None]
    assert re.fullmatch(r"The job ran out of memory\. Rank 0 on n\d was killed\.", errors[1])


def test_retry_and_requeue_apply_to_each_trial(here):
    assert here.python("""
        @remote(P(retry=2))
        def trial(x):
            job = context()
            (job.checkpoint_dir / str(job.attempt)).touch()
            if job.attempt < x: job.requeue() if x == 1 else 1 / 0
            return len(os.listdir(job.checkpoint_dir))
        if __name__ == "__main__":
            values = trial.map(range(4), return_exceptions=True)
            out([v if type(v) is int else "error" for v in values])
    """) == [1, 2, 3, "error"]


def test_as_completed_yields_early_and_cancel_keeps_what_is_done(anywhere):
    early, states = anywhere.python("""
        trial = remote(lambda x: time.sleep(x) or x, platform=P())
        sweep = trial.submit_map([600, 0, 600, 0], parallelism=2)
        first = next(sweep.as_completed())
        out([first.index, first.result(), sweep.cancel()])
        out([[t.state for t in sweep], sweep.failed])
    """)
    assert early == [1, 0, True]
    assert states == [["cancelled", "completed", "cancelled", "cancelled"], [0, 2, 3]]
    anywhere.assert_no_survivors()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
def test_a_local_map_ends_with_its_caller(here, number):
    here.script("remote(lambda x: Path(x).touch() or time.sleep(600)).map('ab', parallelism=2)")
    caller = here.popen("python", "main.py")
    here.appear("a", "b")
    caller.send_signal(number)
    caller.wait()
    here.assert_no_survivors()
    assert here.json("ls")[0]["state"] == "cancelled"


def test_empty_endless_and_impossible_sweeps(here):
    empty, *errors = here.python("""
        import itertools, threading
        trial = remote(lambda a, b=0: a)
        out([trial.map([]), trial.submit_map(iter(())).results()])
        failure(lambda: trial.map(itertools.count()))
        failure(lambda: trial.map(range(10**30)))
        failure(lambda: trial.map([1, (1, 2, 3)]))
        failure(lambda: trial.map([1, (2, threading.Lock())]))
        failure(lambda: trial.map([1], parallelism=0))
        failure(lambda: trial.options(setup="false").map([1, 2]))
    """)
    assert empty == [[], []]
    expected = ["at most 1,000,000"] * 2 + [
        "in trial 1",
        "Argument 2 of trial 1",
        "parallelism must be",
        "`false` failed",
    ]
    for words, error in zip(expected, errors, strict=True):
        assert words in error["text"]
    assert len(here.jobs()) == 2


@pytest.mark.slow
def test_quiet_trials_leave_one_file_and_each_runs_once(here):
    assert here.python("""
        def trial(x):
            with open("runs", "a") as file: print(x, file=file)
            return x
        if __name__ == "__main__":
            out(remote(trial).map(range(1100), parallelism=4) == list(range(1100)))
    """)
    assert sorted(map(int, (here.dir / "runs").read_text().split())) == list(range(1100))
    here.assert_no_survivors()
    assert len(list(here.jobs()[0].glob("trials/*/*"))) == 1100


def test_a_trial_does_not_collect_its_agents_garbage(here):
    """Looking at the agent's objects would copy their pages, which triples a small trial's time."""
    ((seen, spared, collects),) = here.python("""
        import gc
        def trial(x): return len(gc.get_objects()), gc.get_freeze_count(), gc.isenabled()
        if __name__ == "__main__": out(remote(trial).map([0]))
    """)
    assert seen < spared / 5 and collects


def test_a_terminal_gets_a_progress_bar(here):
    main, side = pty.openpty()
    here.script("remote(time.sleep, name='[red]naps').map([0.3] * 3)")
    assert here.popen("python", "main.py", stderr=side, env={"TERM": "xterm"}).wait() == 0
    shown = os.read(main, 100_000).decode()
    assert "3/3" in shown and shown.count("[red]naps") > 1


@pytest.mark.slow
def test_a_worker_starts_a_trial_only_if_it_is_likely_to_fit(here):
    agents, attempts = zip(
        *here.python("""
            trial = remote(lambda x: (time.sleep(6), os.getppid(), context().attempt)[1:])
            out(trial.options(timeout_min="12s").map(range(2), parallelism=1))
        """),
        strict=True,
    )
    assert len(set(agents)) == 2 and attempts == (0, 0)


@pytest.mark.slow
def test_the_allocations_end_fails_only_a_trial_that_had_it_to_itself(here):
    assert here.python("""
        def trial(x):
            time.sleep(600 if x == "endless" or (x == "cut" and context().attempt == 0) else 0)
            return context().attempt
        if __name__ == "__main__":
            limited = remote(trial, timeout_min="10s")
            sweep = limited.submit_map(["quick", "cut", "endless"], parallelism=1)
            sweep.wait()
            out([[t.state, None if t.error else t.result()] for t in sweep])
    """) == [["completed", 0], ["completed", 1], ["timeout", None]]


def array_tasks(cluster, sweep):
    lines = cluster.run("squeue", "-h", "-r", "-t", "all", "-o", "%F %T").stdout.splitlines()
    return [line.split()[1] for line in lines if line.split()[0] == sweep["slurm_id"]]


def test_a_sweep_is_one_array_whose_idle_workers_are_cancelled(cluster):
    flags = ["--partition", "cpu", "--cpus", "8", "--parallelism", "3"]  # Only one fits at a time.
    sweep = cluster.json("sweep", "--detach", *flags, "--grid", "x=1,2,3,4,5", "--", "echo", "{x}")
    after = cluster.submit("--after", sweep["id"], "--", "true")
    assert cluster.wait(after)["state"] == "completed"
    eventually(lambda: not cluster.run("squeue", "-h").stdout)
    tasks = array_tasks(cluster, sweep)
    assert tasks.count("COMPLETED") == 1 and set(tasks) == {"COMPLETED", "CANCELLED"}
    assert cluster.json("status", sweep["id"])["trials"]["completed"] == 5


def test_limits_on_arrays_and_submissions_do_not_surface(private_cluster):
    cluster = private_cluster(conf="MaxArraySize=4")
    source = """
        trial = remote(lambda x: (os.environ["SLURM_JOB_ID"], os.getppid()), platform=P())
        out(trial.submit_map(range(6), parallelism=6, pack=sys.argv[1] == "pack").id)
    """
    job = cluster.python(source, "apart")
    assert cluster.wait(job)["state"] == "completed"
    allocations = [tuple(row["result"]) for row in cluster.json("result", job)]
    assert len(set(allocations)) == 6 and len(dict(allocations)) == 4

    eventually(lambda: not cluster.run("squeue", "-h").stdout)
    cluster.admin("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=2")
    eventually(
        lambda: (
            "MaxSubmitJobsPU=2" in cluster.run("scontrol", "show", "assoc_mgr", "flags=qos").stdout
        )
    )
    for _ in range(2):
        cluster.run("sbatch", "-o", "/dev/null", "--wrap", "until [ -e go ]; do sleep 0.1; done")
    caller = cluster.popen("python", "main.py", "pack")
    assert "Waiting for one of them to end" in caller.stderr.readline()
    cluster.write("go")
    assert caller.wait() == 0
    assert cluster.wait("lambda")["trials"]["completed"] == 6


COUNTED = """
def trial(x):
    if context().attempt == 0 and x >= 6:
        Path(f"up-{os.uname().nodename}").touch()
        until("go")
    with open("finished", "a") as file: print(x, file=file)
    return x
if __name__ == "__main__":
    platform = P(**json.loads(sys.argv[1]))
    out(remote(trial, platform=platform).submit_map(range(20), parallelism=2).id)
"""


def assert_each_once(cluster, job):
    eventually(lambda: cluster.hurry() or list(cluster.home.glob("jobs/*/launch-0/end.json")), 240)
    assert [row["result"] for row in cluster.json("result", job)] == list(range(20))
    finished = collections.Counter((cluster.dir / "finished").read_text().split())
    assert finished == dict.fromkeys(map(str, range(20)), 1)


def test_a_node_crash_loses_no_trial_and_records_none_twice(private_cluster):
    cluster = private_cluster(accounting=False)
    job = cluster.python(COUNTED, '{"n_cpus_per_node": 20, "retry": 0}')
    cluster.appear("up-n1", "up-n2")
    cluster.lab("crash", "n2")
    cluster.write("go")
    assert_each_once(cluster, job)


def test_a_preempted_trial_runs_again(cluster):
    job = cluster.python(COUNTED, '{"n_cpus_per_node": 20, "partition": "scavenge", "retry": 0}')
    cluster.appear("up-n1", "up-n2")
    cluster.preempt()
    eventually(lambda: list(cluster.home.glob("jobs/*/launch-0/worker-*/attempt-0/end.json")))
    cluster.write("go")
    assert_each_once(cluster, job)
