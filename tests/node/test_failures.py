"""When a rank fails, everything stops, and the caller learns the first real cause."""

import os
import signal

import psutil
import pytest

from ..sandbox import eventually

# Leaves a grandchild in a session of its own, which ignores SIGTERM.
STUBBORN = """
import os, signal, subprocess, time
subprocess.run("trap '' TERM HUP; setsid sleep 600 &", shell=True)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open(f"up{os.environ['RANK']}", "w").write(str(os.getppid()))
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("raise KeyError('bad batch')", "raised KeyError: 'bad batch'"),
        ("sys.exit(3)", "exited with code 3"),
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    ],
    ids=["raises", "exits", "segfaults", "is killed"],
)
@pytest.mark.torch
def test_the_cause_wins_over_its_echoes(anywhere, line, words):
    error = anywhere.python(f"""
        import ctypes
        @wrapper(P(n_nodes=2, n_procs_per_node=2))
        def task(global_rank):
            import torch.distributed as dist
            dist.barrier()
            if global_rank == 3:
                {line}
            dist.barrier()
        if __name__ == "__main__":
            failure(task.run)
    """)
    assert (error["type"], error["rank"]) == ("RemoteError", 3)
    assert f"Rank 3 on {error['host']}" in error["text"] and words in error["text"]
    assert (
        error["host"] in ("n2", "n3", "n1")
        if anywhere.lab
        else error["host"] == os.uname().nodename
    )
    assert "Connection" not in error["text"] and "ddpw_hpc" not in error["traceback"]
    assert line in error["traceback"] or "SIGKILL" in words
    assert error["cause"] == ("KeyError('bad batch')" if "raise" in line else "None")
    anywhere.assert_no_survivors()


@pytest.mark.slow
def test_all_nodes_stop_within_ten_seconds_however_stubborn(anywhere):
    anywhere.write("task.py", STUBBORN)
    job = anywhere.submit("--nodes", "2", "--procs", "2", "task.py")
    anywhere.appear("up0", "up1", "up2", "up3")
    sleepers = anywhere.processes("sleep 600")
    agents = anywhere.processes("ddpw_node.py")
    assert len(sleepers) == 4
    ranks = [pid for pid in agents if os.getpgid(pid) == pid and _is_childless(pid)]
    os.kill(ranks[-1], signal.SIGKILL)
    eventually(lambda: not {*ranks, *sleepers} & anywhere.processes().keys(), timeout=10)
    assert anywhere.wait(job)["exit_code"] == 137
    anywhere.assert_no_survivors()


def _is_childless(pid):
    return not psutil.Process(pid).children()


@pytest.mark.torch
def test_a_rank_that_leaves_early_is_blamed(here):
    error = here.python("""
        @wrapper(P(n_procs_per_node=2))
        def task(global_rank):
            import torch.distributed as dist
            dist.barrier()
            if global_rank == 0: dist.barrier()
        if __name__ == "__main__":
            failure(task)
    """)
    assert error["rank"] == 1 and "still needed it" in error["text"]


def test_a_rank_that_vanishes_with_code_0_is_no_success(here):
    error = here.python("failure(lambda: Wrapper(P(ipc_groups=None)).run(lambda: os._exit(0)))")
    assert "exited with code 0 before its function had returned" in error["text"]


@pytest.mark.parametrize("generation", [1, 2], ids=["agent", "guard"])
@pytest.mark.slow
def test_nothing_survives_a_killed_agent_or_guard(anywhere, generation):
    anywhere.write("task.py", STUBBORN)
    job = anywhere.submit("task.py")
    anywhere.appear("up0")
    (rank,) = [
        pid
        for pid in anywhere.processes("ddpw_node.py")
        if _is_childless(pid) and os.getpgid(pid) == pid
    ]
    psutil.Process(rank).parents()[generation - 1].kill()
    status = anywhere.wait(job)
    assert (status["state"], status["attempt"]) == ("failed", 0)
    assert "was killed" in status["message"]
    anywhere.assert_no_survivors()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
@pytest.mark.slow
def test_a_local_job_ends_with_its_waiting_caller(here, number):
    here.write("task.py", STUBBORN)
    caller = here.popen("ddpw", "run", "--procs", "2", "task.py")
    here.appear("up0", "up1")
    caller.send_signal(number)
    assert caller.wait() == (130 if number == signal.SIGINT else -9)
    here.assert_no_survivors()
    assert here.json("ls")[0]["state"] == "cancelled"


def test_a_job_that_completes_leaves_no_process(anywhere):
    anywhere.ddpw("run", "--", "sh", "-c", "trap '' TERM; setsid sleep 600 &")
    anywhere.assert_no_survivors()


def test_a_forked_child_that_returns_is_not_the_rank(here):
    assert here.python("""
        def forks(waits):
            if os.fork() == 0:
                time.sleep(0.1)
                return "child"
            return "parent" if not waits else os.wait() and None
        if __name__ == "__main__":
            out([remote(forks, platform=P()).run(waits) for waits in (False, True)])
    """) == ["parent", None]


def test_a_result_that_cannot_be_pickled_keeps_its_logs(here):
    error = here.python("""
        import threading
        def task():
            print("hours of work")
            return {"lock": threading.Lock()}
        if __name__ == "__main__":
            failure(lambda: Wrapper(P(ipc_groups=None)).run(task, stream_logs=False))
    """)
    assert "its result (a dict) cannot be pickled" in error["text"]
    assert here.ddpw("logs", "task").stdout.startswith("hours of work\n")
    assert "hours of work" not in here.last.stdout


def test_an_exception_that_cannot_travel_still_explains_itself(here):
    error = here.python("""
        class Odd(Exception):
            def __init__(self, a, b): super().__init__(f"{a} and {b}")
        def task(): raise Odd("this", "that")
        if __name__ == "__main__":
            failure(lambda: Wrapper(P(ipc_groups=None)).run(task))
    """)
    assert "Odd: this and that" in error["text"]


def test_a_script_that_does_not_compile_shows_its_line(here):
    here.write("broken.py", "x = (1,\ny = 2")
    said = here.ddpw("run", "broken.py", code=1).stderr
    assert "SyntaxError" in said and "line" in said
