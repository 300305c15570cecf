"""A result or a log that is gone is never taken for None or for silence."""

import json
import os

import pytest

from ..moments import backdate

RETURNING = """
    def give(value):
        print("said")
        if value == "exit": sys.exit(0)
        return value
    if __name__ == "__main__":
        task = remote(give, platform=P())
        jobs = [task.submit(value) for value in (42, None, "exit")]
        sweep = task.submit_map([None, "x" * 10_000, 1])
        out([[job.id for job in jobs], sweep.id, [job.result() for job in jobs], sweep.results()])
"""


@pytest.mark.slow
def test_none_is_stored_and_a_purged_result_or_log_is_named(here):
    (value, none, _), sweep, results, trials = here.python(RETURNING)
    assert (results, trials) == ([42, None, None], [None, "x" * 10_000, 1])
    jobs = here.home / "jobs"
    assert [path.name for path in (jobs / sweep).rglob("result-*")] == ["result-0.pkl"]
    assert here.ddpw("result", none).stdout == "None\n"
    for path in (*jobs.rglob("result-0.pkl"), jobs / sweep / "trials/0/2.json"):
        path.unlink()
    for job in (value, none):
        said = here.ddpw("result", job, code=1).stderr
        assert f"{jobs / job}/launch-0/attempt-0/result-0.pkl, but that file is missing" in said
    small, large, unrecorded = here.python(
        """
        out(Sweep.load(sys.argv[1])[0].result())
        for index in (1, 2): failure(Sweep.load(sys.argv[1])[index].result)
        """,
        sweep,
    )
    assert small is None and large["type"] == unrecorded["type"] == "StoreError"
    assert "trials/0/1.0/result-0.pkl" in large["text"] and "trials/0/2.json" in unrecorded["text"]

    os.truncate(jobs / value / "launch-0/attempt-0/rank-0.log", 2)
    for flags in ([], ["-f"]):
        shown = here.ddpw("logs", *flags, value)
        assert shown.stdout == "sa\n" and "wrote 5 bytes, and only 2 can be read" in shown.stderr

    manifest = json.loads((jobs / none / "job.json").read_text())
    del manifest["stores_none"]  # As an earlier release wrote it.
    (jobs / none / "job.json").write_text(json.dumps(manifest))
    assert here.ddpw("result", none).stdout == "None\n"


@pytest.mark.slow
def test_a_task_in_its_caller_stores_none_and_a_result_outlasts_a_retry(here):
    *nones, lost, kept = here.python("""
        from ddpw_hpc.control import job as handles
        def leave(*_): sys.exit()
        def slow():
            if context().attempt: time.sleep(600)
            return 7
        if __name__ == "__main__":
            for task in (lambda *_: None, leave):
                out((job := Wrapper(P(ipc_groups=None)).start(task)).result())
            (job.output_dir.parent / "result-0.pkl").unlink()
            failure(job.result)
            job, wait = remote(slow, platform=P()).submit(), handles.wait
            def retried_at_once(*arguments):
                end = wait(*arguments)
                subprocess.run(["ddpw", "retry", job.id], check=True)
                return end
            handles.wait = retried_at_once
            out(job.result())
    """)
    assert nones == [None, None] and "that file is missing" in lost["text"] and kept == 7


@pytest.mark.slow
def test_another_hosts_result_is_waited_for_within_the_timeout(here):
    job = here.python("job = remote(lambda: 42).submit(); job.wait(); out(job.id)")
    launch = here.home / "jobs" / job / "launch-0"
    handle = json.loads((launch / "handle.json").read_text())
    handle["process"]["host"] = "another"
    (launch / "handle.json").write_text(json.dumps(handle))
    result = launch / "attempt-0/result-0.pkl"
    hidden = result.rename(here.root / "hidden")
    waiter = here.popen("ddpw", "result", job)
    assert f"does not show {result}" in here.ddpw("result", job, "--timeout", "1", code=124).stderr
    hidden.rename(result)
    assert waiter.communicate() == ("42\n", "")


def test_the_size_of_a_log_is_counted_after_masking(here):
    flags = ["--set", 'secrets=["TOKEN"]', "--", "sh", "-c", "echo $TOKEN"]
    done = here.ddpw("run", *flags, env={"TOKEN": "a-long-secret-value"})
    assert done.stdout == "***\n" and "missing" not in done.stderr


def test_over_ssh_a_result_is_fetched_again_and_named_if_it_is_gone_there_too(laptop):
    (value, none, _), sweep, results, trials = laptop.configure(box={}).python(RETURNING)
    assert (results, trials) == ([42, None, None], [None, "x" * 10_000, 1])
    for job in (value, none, sweep):
        backdate(laptop.home / "jobs" / job)
    for path in (
        *laptop.home.rglob("result-0.pkl"),
        *(laptop.far_home / "jobs" / none).rglob("*.pkl"),
    ):
        path.unlink()
    assert laptop.ddpw("result", value).stdout == "42\n"
    assert [len(str(row["result"])) for row in laptop.json("result", sweep)][1] == 10_000
    assert "that file is missing, here and on box" in laptop.ddpw("result", none, code=1).stderr
