"""What a release has stored opens in every later one. Never edit `format_1`: add a new folder."""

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
