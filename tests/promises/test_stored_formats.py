"""What a release has stored opens in every later one. Never edit the `format_*` folders."""

import json
import shutil
from pathlib import Path


def test_format_1_opens_whole(here):
    shutil.copytree(Path(__file__).with_name("format_1"), here.home)
    good, bad, sweep, profile = here.python("""
        job = Job.load("good")
        out([job.results(), job.logs(1), job.logs(1, attempt=0), os.listdir(job.output_dir)])
        failure(Job.load("bad").result)
        sweep = Sweep.load("sweep")
        out([[row["result"] for row in sweep.table()], sweep.failed, sweep[0].logs()])
        out(Platform.from_profile("small").mem_per_node)
    """)
    assert good == [[[0, 1], [1, 1]], "attempt 1\n", "attempt 0\n", ["model.txt"]]
    assert (bad["rank"], bad["cause"]) == (0, "KeyError('missing')")
    assert sweep == [[6, None, 2], [1], "trial 1\n"]
    assert profile == 0.5
    assert sorted(row["state"] for row in here.json("ls")) == ["completed", "failed", "failed"]
    assert "Attempt 0: The task asked to be requeued" in here.ddpw("status", "good").stdout


def test_a_rented_job_and_its_ledger_open_whole(here):
    shutil.copytree(Path(__file__).with_name("format_1_rented"), here.home)
    assert here.python("""
        job = Job.load("rented")
        out([job.state, job.logs(), job.metrics(), (job.output_dir / "model.txt").read_text()])
    """) == ["completed", "done\n", {"loss": [[1, 0.5]]}, "weights"]
    (box,) = json.loads(here.run("ddpw", "cloud", "cost", "--json").stdout)["boxes"]
    assert (box["state"], box["provider"], box["rate"]) == ("deleted", "runpod", 0.55)
    assert box["name"] in here.ddpw("status", "rented").stdout
