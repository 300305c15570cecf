"""A caller sits out its own failing file system, and no command dies with a raw OSError.

A hook makes the caller's real calls fail. The job's processes are left alone.
"""

import pytest

from ..sandbox import eventually

# While the file `outage` exists, every call fails. Otherwise each call fails once, and then works.
FAULTS = """
import errno, itertools, os, sys, threading
STORE, PROJECT = os.environ["DDPW_HOME"] + "/jobs", os.getcwd()
codes, failed = itertools.cycle([errno.ESTALE, errno.EIO]), set()
def hook(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.stat") and STORE in str(arguments[0]):
        if "w" in str(arguments[1:2]) and event == "open": return
        call = threading.get_ident(), event, str(arguments[0])
        if os.path.lexists(PROJECT + "/outage") or (os.environ.get("STALE") and call not in failed):
            failed.add(call)
            raise OSError(code := next(codes), os.strerror(code), str(arguments[0]))
        if event in ("open", "os.listdir"): failed.discard(call)
def stat(path, *arguments, real=os.stat, **options):
    hook("os.stat", [path])
    return real(path, *arguments, **options)
os.stat = stat
sys.addaudithook(hook)
"""
COMMAND = FAULTS + "import runpy; runpy.run_module('ddpw_hpc', run_name='__main__')"
# Five minutes pass in five seconds.
FAST = """
import time
real, sleep = time.monotonic, time.sleep
time.monotonic, time.sleep = lambda: real() * 60, lambda seconds: sleep(seconds / 60)
"""
TASK = """
    def task(value):
        print("first", flush=True)
        context().log(loss=1)
        Path(f"up-{value}").touch()
        until("go")
        print("last")
        return str(value) * 5000
"""
WAITERS = """
    from concurrent.futures import ThreadPoolExecutor
    if __name__ == "__main__":
        job, sweep = remote(task).submit(1), remote(task).submit_map([2, 3], parallelism=1)
        pool = Executor(P(), max_workers=1)
        futures = [pool.submit(task, value) for value in (4, 5)]
        for value in (1, 2, 4): until(f"up-{value}")
        exec(Path("faults.py").read_text(), {})
        waits = [
            job.follow,
            lambda: job.result(timeout=10**5)[0],
            lambda: [value[0] for value in sweep.results()],
            lambda: [trial.result()[0] for trial in sweep.as_completed()],
            lambda: [future.result()[0] for future in futures],
        ]
        waiting = [ThreadPoolExecutor().submit(wait) for wait in waits]
        time.sleep(30)
        Path("outage").touch()
        Path("go").touch()
        start = time.monotonic()
        for _ in range(2): failure(lambda: job.wait(timeout=20))
        out(time.monotonic() - start >= 40)
        failure(lambda: job.state)
        time.sleep(max(start + 300 - time.monotonic(), 0))
        os.remove("outage")
        out([one.result() for one in waiting])
"""


@pytest.mark.slow
def test_every_way_to_wait_sits_out_five_minutes_but_not_its_own_timeout(here):
    here.write("faults.py", FAULTS + FAST)
    *timeouts, were_whole, glance, values = here.python(TASK + WAITERS)
    assert [error["type"] for error in timeouts] == ["WaitTimeoutError"] * 2 and were_whole
    assert all("The file system that holds" in error["text"] for error in (*timeouts, glance))
    assert values == [None, "1", ["2", "3"], ["2", "3"], ["4", "5"]]
    assert "first\n" in here.last.stdout and "last\n" in here.last.stdout


@pytest.mark.slow
def test_every_command_gives_the_same_answer_when_each_call_fails_once(here):
    here.write("go")
    submit = "out([remote(task).submit(1).id, remote(task).submit_map([2]).id])"
    job, sweep = here.python(f"{TASK}\n    if __name__ == '__main__': {submit}")

    def ddpw(*arguments, code=0):
        return here.run("python", "-c", COMMAND, *arguments, env={"STALE": "1"}, code=code)

    assert ddpw("logs", "-f", job).stdout == "first\nlast\n"
    assert ddpw("result", job, "--timeout", "100").stdout == "1" * 5000 + "\n"
    assert "2" * 5000 in ddpw("result", sweep, "--json").stdout
    assert ddpw("logs", "-n", "1", sweep).stdout == "[trial 0] last\n"
    assert "loss: 1 at step" in ddpw("status", job).stdout
    assert job in ddpw("top").stdout and "unknown" not in ddpw("ls").stdout
    (here.dir / "go").unlink()
    ddpw("retry", job)
    assert "is cancelled" in ddpw("cancel", job).stderr
    ddpw("clean", "--older-than", "0", "--yes")
    assert here.jobs() == []

    here.write("outage")
    for command in (["ls"], ["wait", job], ["clean", "--yes"]):
        said = here.run("python", "-c", FAST + COMMAND, *command, code=1).stderr
        assert "The file system that holds" in said and "Traceback" not in said


def test_a_mount_that_is_lost_behind_ssh_does_not_fail_the_job(laptop):
    job = laptop.configure(box={}).submit("--", "sh", "-c", f"echo up; {laptop.hold('a')}")
    eventually(lambda: laptop.ddpw("logs", job).stdout == "up\n")
    jobs = laptop.far_home / "jobs"
    away = jobs.rename(jobs.with_name("away"))
    status = laptop.json("status", job)
    away.rename(jobs)
    assert status["state"] == "unknown" and "mount may have been lost" in status["message"]
    laptop.release("a")
    assert laptop.wait(job)["state"] == "completed"
