"""`ddpw top`, notebooks, the end of a log, and listing many jobs."""

import itertools
import os
import pty
import re
import select
import shutil
import time
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.control.monitor.logs import tail_start

from ..sandbox import eventually

NAME = "<b>[red]x[/red]</b> & a very long name"
TASK = """
    from pathlib import Path
    import time
    from ddpw_hpc import context
    for step in range(8): context().log(step=step, accuracy=1, loss=8 - step)
    while not Path("gate").exists(): time.sleep(0.1)
"""


class Screen:
    """`ddpw top` on a terminal of 80 columns."""

    def __init__(self, box, **variables):
        self.terminal, own = pty.openpty()
        env = {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24", "NO_COLOR": ""} | variables
        self.process = box.popen("ddpw", "top", "--interval", "1", stdin=own, stdout=own, env=env)
        os.close(own)
        self.seen = b""

    def shows(self, *texts):
        while select.select([self.terminal], [], [], 0)[0]:
            self.seen += os.read(self.terminal, 1 << 16)
        return all(text.encode() in self.seen for text in texts)

    def quit(self):
        os.write(self.terminal, b"q")
        code = self.process.wait(60)
        os.close(self.terminal)
        return code


def test_top_shows_reasons_progress_and_metrics_and_views_share_their_queries(cluster):
    assert "Start one with" in cluster.ddpw("top").stdout
    cluster.write("train.py", TASK)
    cluster.submit("--name", NAME, "train.py")
    cluster.submit("--set", "slurm_additional_parameters.hold=true", "--", "true")
    cluster.ddpw("sweep", "--grid", "n=0,0,0,1", "--", "sh", "-c", "exit {n}", code=1)
    queries = cluster.write("queries")
    cluster.shadow("squeue", f'date +%s.%N >>{cluster.dir}/queries; exec /usr/bin/squeue "$@"')
    screens = [Screen(cluster), Screen(cluster), Screen(cluster, NO_COLOR="1")]
    texts = ("loss: 1 at step 7  █▇▆▅▄▃▂▁", "on hold", "3/4 completed", "CPU ", "<b>[red]x[/red]…")
    eventually(
        lambda: sum(s.shows(*texts) for s in screens) == 3 <= queries.read_text().count("\n")
    )
    assert [screen.quit() for screen in screens] == [0, 0, 0]
    times = list(map(float, queries.read_text().split()))
    assert all(later - earlier >= 5 for earlier, later in itertools.pairwise(times))
    assert [bool(re.search(rb"\x1b\[[\d;]*3\dm", s.seen)) for s in screens] == [True, True, False]
    lines = cluster.ddpw("top", env={"COLUMNS": "80"}).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and "1 pending, 1 running" in lines[0]
    assert [row["job"]["state"] for row in cluster.json("top")] == ["pending", "running", "failed"]


def test_a_notebook_shows_jobs_sweeps_and_platforms_as_text(here):
    pages = here.python(f"""
        def task(n): context().log(loss=n); assert n, "<script>"
        if __name__ == "__main__":
            named = remote(task, name={NAME!r})
            job, sweep = named.submit(0), named.submit_map([1, 2])
            job.wait(); sweep.wait()
            out([shown._repr_html_() for shown in (job, sweep, named.platform)])
    """)
    for page, expected in zip(pages, ("<script>", "2 completed", "1 rank (cpu"), strict=True):
        parser, texts = HTMLParser(), []
        parser.handle_data = texts.append
        parser.feed(page)
        assert NAME in "".join(texts) and expected in "".join(texts)


@given(
    st.lists(st.sampled_from([0, 1, 7, 65535, 65536]), max_size=6), st.booleans(), st.integers(0, 7)
)
def test_the_tail_is_the_last_lines(tmp_path_factory, lengths, ended, count):
    path = tmp_path_factory.getbasetemp() / "tail.log"
    path.write_bytes(data := b"\n".join(b"x" * length for length in lengths) + b"\n" * ended)
    expected = data.splitlines(keepends=True)[-count:] if count else []
    assert data[tail_start(path, count) :] == b"".join(expected)


def test_tail_and_the_order_of_many_jobs(here):
    here.ddpw("run", "--procs", "2", "--name", "counting", "--", "seq", "5")
    assert here.ddpw("logs", "-n", "1", "counting").stdout == "[rank 0] 5\n[rank 1] 5\n"
    assert here.ddpw("logs", "-f", "-n", "2", "--rank", "1", "counting").stdout == "4\n5\n"
    (first,) = here.jobs()

    def copy(name, age):
        shutil.copytree(first, first.with_name(name))
        os.utime(first.with_name(name) / "job.json", (time.time() - age,) * 2)

    def newest():
        return [row["id"] for row in here.json("ls", "-n", "3")][1:]

    for number in range(70):
        copy(f"old{number}", 1000 + number)
    assert newest() == ["old0", "old1"] and (here.home / "order.json").exists()
    copy("later", 500)
    shutil.rmtree(first.with_name("old0"))
    assert newest() == ["later", "old1"]
    (here.home / "order.json").write_text('["a/b", 3')
    assert newest() == ["later", "old1"]
