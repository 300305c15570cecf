"""should_stop, requeue, retry and after."""

import pytest

from ..sandbox import eventually

FAIL_UNTIL = (
    "echo try $DDPW_ATTEMPT; touch $DDPW_OUTPUT_DIR/$DDPW_ATTEMPT; [ $DDPW_ATTEMPT -ge $0 ]"
)


@pytest.mark.slow
def test_all_ranks_stop_at_the_same_call_without_a_process_group(anywhere):
    job = anywhere.python("""
        def task(global_rank):
            job, calls = context(), 1
            file = job.checkpoint_dir / str(global_rank)
            if job.attempt == 1:
                return int(file.read_text())
            time.sleep(0.3 * global_rank)  # So that each rank is at another call.
            while not job.should_stop():
                calls += 1
                time.sleep(0.02)
            file.write_text(str(calls))
            job.requeue()
        if __name__ == "__main__":
            platform = P(n_nodes=2, n_procs_per_node=2, ipc_groups=None, timeout_seconds=24)
            out(Wrapper(platform).submit(task).id)
    """)
    assert anywhere.wait(job)["attempt"] == 1
    calls = anywhere.python(f"out(Job.load({job!r}).results())", name="read.py")
    assert calls == [calls[0]] * 4 and calls[0] > 1


@pytest.mark.parametrize(
    "words", [["main.py"], ["--", "sh", "-c", "python main.py; exit $?"]], ids=["script", "command"]
)
@pytest.mark.slow
def test_a_script_saves_and_continues_under_a_local_time_limit(here, words):
    here.script("""
        job = context()
        print("attempt", job.attempt, os.listdir(job.checkpoint_dir))
        while job.attempt == 0:
            if job.should_stop():
                (job.checkpoint_dir / "saved").touch()
                job.requeue()
            time.sleep(0.01)
    """)
    assert here.ddpw("run", "--time", "12s", *words).stdout == "attempt 0 []\nattempt 1 ['saved']\n"


@pytest.mark.parametrize("limit", [["--time", "1s"], ["--set", "timeout_seconds=1"]])
def test_a_local_limit_ends_the_task(here, limit):
    assert "timed out" in here.ddpw("run", *limit, "--", "sleep", "600", code=124).stderr
    here.assert_no_survivors()


@pytest.mark.slow
def test_timeout_seconds_counts_from_the_tasks_start(anywhere):
    slow_start = ["--setup", "sleep 4", "--set", "timeout_seconds=3"]
    anywhere.ddpw("run", *slow_start, "--", "true")
    anywhere.ddpw("run", *slow_start[2:], "--", "sleep", "600", code=124)


def test_retry_works_with_no_caller_and_keeps_attempts_apart(anywhere):
    job = anywhere.submit("--set", "retry=2", "--", "sh", "-c", FAIL_UNTIL, "1")
    eventually(lambda: anywhere.hurry() or list(anywhere.home.glob("jobs/*/launch-0/end.json")))
    status = anywhere.json("status", job)
    assert (status["state"], status["attempt"]) == ("completed", 1)
    assert anywhere.ddpw("logs", job).stdout == "try 1\n"
    assert anywhere.ddpw("logs", "--attempt", "0", job).stdout == "try 0\n"
    assert anywhere.run("ls", status["output_dir"]).stdout == "1\n"


@pytest.mark.parametrize(
    ("retry", "attempts"),
    [("None", 1), ("2", 3), ("{'max_attempts': 2, 'on': 'failed'}", 2), ("{'on': ['timeout']}", 1)],
)
def test_retry_chooses_and_bounds(here, retry, attempts):
    done = here.ddpw("run", "--set", f"retry={retry}", "--", "sh", "-c", FAIL_UNTIL, "99", code=1)
    assert done.stdout.count("try") == attempts
    assert attempts == 1 or f"attempt {attempts} of at most {attempts}" in done.stderr


def test_a_killed_agent_is_retried_on_request(here):
    work = "[ $DDPW_ATTEMPT = 1 ] || { kill -9 $PPID; sleep 600; }"
    here.ddpw("run", "--set", "retry={'on': 'worker_lost'}", "--", "sh", "-c", work)
    assert "Attempt 0: The agent" in here.ddpw("status", "sh").stdout


def test_requeue_is_bounded_also_in_the_caller(here):
    error, attempts = here.python("""
        seen = []
        def task():
            seen.append(context().attempt)
            context().requeue()
        failure(lambda: Wrapper(P(ipc_groups=None)).start(task)); out(seen)
    """)
    assert attempts == list(range(100)) and "attempt 100 of at most 100" in error["text"]


def test_a_dead_attempts_results_are_never_read(here):
    assert here.python("""
        def task(global_rank):
            if context().attempt == 1: return None if global_rank == 0 else "new"
            if global_rank == 0: return "old"
            until(context().output_dir.parent / "result-0.pkl")
            raise OSError
        if __name__ == "__main__":
            out(Wrapper(P(n_procs_per_node=2, ipc_groups=None, retry=1)).start(task).results())
    """) == [None, "new"]


@pytest.mark.slow
def test_a_chain_runs_in_order_and_a_failure_cancels_what_follows(anywhere):
    gated = "until [ -e go ]; do sleep 0.1; done; echo first >>order"
    first = anywhere.submit("--", "sh", "-c", gated)
    second = anywhere.submit("--after", first, "--", "sh", "-c", "echo second >>order; exit 4")
    third = anywhere.submit("--after", first, "--after", second, "--", "touch", "ran")
    fourth = anywhere.submit("--after", third, "--", "touch", "ran")
    assert f"waits for job {first}" in anywhere.ddpw("status", second).stdout
    anywhere.write("go")
    status = anywhere.wait(fourth)
    assert status["state"] == "cancelled" and third in status["message"]
    assert second in status["message"] and "exited with code 4" in status["message"]
    assert (
        anywhere.wait(anywhere.submit("--after", second, "--", "touch", "ran"))["state"]
        == "cancelled"
    )
    anywhere.ddpw("run", "--after", first, "--", "true")
    assert (anywhere.dir / "order").read_text() == "first\nsecond\n"
    assert not (anywhere.dir / "ran").exists()


@pytest.mark.slow
def test_ddpw_retry_uses_the_snapshot_and_the_checkpoints(anywhere):
    anywhere.script("""
        file = context().checkpoint_dir / "step"
        if not file.exists():
            file.write_text("41")
            until("go")
            sys.exit(1)
        print(int(file.read_text()) + context().attempt)
    """)
    job = anywhere.submit("main.py")
    assert "Only a job that has ended" in anywhere.ddpw("retry", job, code=2).stderr
    anywhere.write("go")
    assert anywhere.wait(job)["state"] == "failed"
    anywhere.write("main.py", "edited since")
    assert anywhere.ddpw("retry", job).stdout == f"{job}\n"
    assert anywhere.ddpw("logs", "-f", job).stdout == "42\n"
    assert anywhere.wait(job)["state"] == "completed"


@pytest.mark.slow
def test_a_checkpoint_method_continues_a_task_where_retry_grants_another_attempt(here):
    resumed, unretried, unrelated, wrapped = here.python("""
        from types import SimpleNamespace
        class Count:
            step = 0
            def __call__(self, global_rank=0):
                while not self.step: time.sleep(0.02)
                return [self.step, global_rank]
            def checkpoint(self, **kwargs):
                self.step += 1
                return SimpleNamespace(function=self, args=(), kwargs=kwargs)
        class Unrelated(Count):
            def checkpoint(self): self.step = 7
        if __name__ == "__main__":
            limited = Platform(timeout_seconds=2, retry=1)
            two = limited.replace(n_procs_per_node=2, ipc_groups=None)
            jobs = [remote(Count(), platform=limited), remote(Count(), timeout_seconds=1)]
            jobs += [remote(Unrelated(), platform=limited), wrapper(two)(Count())]
            for job in [task.submit() for task in jobs]:
                state = job.wait()
                out([state, state == "completed" and job.results(), job.logs(0, attempt=0)])
    """)
    assert resumed[:2] == ["completed", [[1, 0]]] and "has saved the task" in resumed[2]
    assert unretried == ["timeout", False, ""]
    assert unrelated[:2] == ["completed", [[7, 0]]] and "saved nothing" in unrelated[2]
    assert wrapped[:2] == ["completed", [[1, 0], [1, 1]]]
    assert "checkpoint()" not in here.last.stderr
