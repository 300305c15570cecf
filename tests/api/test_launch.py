"""`launch()`, and the metrics that a task logs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.control.monitor.metrics import sparkline

from ..sandbox import AWKWARD

SCRIPT = """
    import os, sys
    from ddpw_hpc import context, launch
    print("above", flush=True)
    launch(nodes=2, devices=2, accelerator="cpu", target=os.environ.get("TARGET"))
    job = context()
    print(job.global_rank, job.world_size, sys.argv[2:])
    (job.output_dir / f"from-{job.global_rank}").write_text("hello")
    for step in range(3): job.log(loss=1 / (step + 1))
    sys.exit(int(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_script_submits_itself_and_exits_with_the_jobs_code(here):
    here.write("pkg/train.py", SCRIPT)
    done = here.run("python", "pkg/train.py", 0, AWKWARD)
    assert done.stdout.count("above") == 5 and f"[rank 3] 3 4 {[AWKWARD]}" in done.stdout
    failed = here.run("python", "-m", "pkg.train", 7, code=7)
    assert "(pkg.train) failed" in failed.stderr and len(here.jobs()) == 2
    assert here.ddpw("run", "pkg/train.py", 0).stdout == "above\n0 1 []\n"


def test_from_a_laptop_outputs_and_metrics_come_back(laptop):
    laptop.configure(cluster={}).write("train.py", SCRIPT)
    said = laptop.run("python", "train.py", 0).stderr
    outputs = laptop.jobs()[0] / "launch-0/attempt-0/output"
    assert str(outputs) in said and (outputs / "from-3").read_text() == "hello"
    assert "loss: 0.333333 at step 2  █▃▁" in laptop.ddpw("status", "train").stdout


def test_launch_refuses_what_makes_no_sense(here):
    here.write("bad.py", "from ddpw_hpc import launch; launch(**eval(input()))")
    for options, message in {
        "dict(devises=2)": "launch() has no option 'devises'. Did you mean 'devices'?",
        "dict(devices=2, gpus=2)": "the same option",
        "dict(devices=0)": "devices must be a whole number, 1 or more",
    }.items():
        assert message in here.run("python", "bad.py", input=options, code=1).stderr
    at_prompt = here.run("python", "-c", "import ddpw_hpc; ddpw_hpc.launch()", code=1)
    assert "Put the code in a file" in at_prompt.stderr and not here.jobs()


@pytest.mark.slow
def test_metrics_span_attempts_ranks_and_trials(here):
    refused, job, series, trial, long = here.python("""
        def task():
            job = context()
            if job.global_rank:
                return job.log(step=0, loss=-1, memory=5)
            if job.attempt == 0:
                for step in range(4): job.log(step=step, loss=10 - step)
                job.requeue()
            job.log(count=1)
            job.log(step=2, loss=7.5)
            job.log(loss=float("nan"), **{"a\\x1b[31m": True})
        def many(count):
            for step in range(count): context().log(value=step * 2)
        if __name__ == "__main__":
            failure(lambda: remote(lambda: context().log(loss="3")).start())
            job = remote(task, procs_per_node=2).submit(); job.wait()
            out(job.id); out(job.metrics())
            sweep = remote(many).submit_map([1, 2]); sweep.wait()
            out(sweep[1].metrics())
            out(len(remote(many).start(30_000).metrics()["value"]))
    """)
    assert "loss is a str" in refused["text"] and trial == {"value": [[0, 0], [1, 2]]}
    assert series["loss"][:3] == [[0, 10], [1, 9], [2, 7.5]] and math.isnan(series["loss"][3][1])
    assert series["count"] == [[4, 1]] and series["memory"] == [[0, 5]] and long == 30_000
    shown = here.ddpw("status", job).stdout
    assert "loss: nan at step 3  █▅▁!" in shown and "\x1b" not in shown
    assert here.json("status", "many")["metrics"] == {"value": {"step": 29_999, "value": 59_998}}


@given(st.lists(st.floats(), min_size=1, max_size=60))
def test_any_values_make_a_sparkline(values):
    assert len(sparkline(list(enumerate(values)))) == min(len(values), 24)
