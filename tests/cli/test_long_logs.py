"""Following and reading logs costs little, however long or however quiet they are."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.control.monitor import logs

from ..sandbox import eventually, outputs

# The caller's clock runs 20 times as fast, so that a job is soon quiet for long.
COUNTING = """
    real, sleep, start, calls = time.monotonic, time.sleep, time.monotonic(), []
    time.monotonic = lambda: (real() - start) * 20
    time.sleep = lambda seconds: sleep(seconds / 20)
    def count(function):
        def counted(path, *arguments, **options):
            hook("open", [path])
            return function(path, *arguments, **options)
        return counted
    def hook(event, arguments):
        if event in ("open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.utime"):
            if os.environ["DDPW_HOME"] in str(arguments[0]) and 30 <= time.monotonic() < 60:
                calls.append(event)
            if time.monotonic() >= 60 and not os.path.lexists("go"): os.symlink(".", "go")
    os.stat, os.lstat = count(os.stat), (lambda path, lstat=os.lstat: lstat(path))
    sys.addaudithook(hook)
"""


@given(st.lists(st.text("ab é\r\n", max_size=12), max_size=12), st.integers(1, 9))
def test_a_log_reads_the_same_however_it_arrives(tmp_path_factory, writes, short):
    path, found = tmp_path_factory.getbasetemp() / "growing.log", []
    with pytest.MonkeyPatch.context() as patch, open(path, "wb", buffering=0) as file:
        patch.setattr(logs, "_SHORT", short)
        reader = logs.Reader(path)
        for text in writes:
            file.write(text.encode())
            found += reader.lines()
        found += reader.lines(to_end=True)
    *whole, rest = map(logs.as_shown, "".join(writes).split("\n"))
    assert found == whole + [rest] * bool(rest)


def test_an_endless_line_is_copied_only_a_few_times(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_CHUNK", 1 << 12)
    (tmp_path / "log").write_bytes(b"x" * (1 << 23))
    scanned = []

    def note(frame, event, function):
        if event == "c_call" and isinstance(getattr(function, "__self__", None), str):
            scanned.append(len(function.__self__))

    sys.setprofile(note)
    try:
        (line,) = logs.Reader(tmp_path / "log").lines(to_end=True)
    finally:
        sys.setprofile(None)
    assert len(line) == 1 << 23 and len(line) <= sum(scanned) < 12 * len(line)


@pytest.mark.slow
def test_following_a_quiet_job_makes_few_calls_and_misses_nothing(anywhere):
    say = "echo begun $RANK; until [ -e go ]; do sleep 0.05; done; echo over $RANK"
    job = anywhere.submit("--procs", "6", "--", "sh", "-c", say)
    eventually(lambda: anywhere.ddpw("logs", job).stdout.count("begun") == 6)
    calls = anywhere.python(COUNTING + "    Job.load(sys.argv[1]).follow(); out(len(calls))", job)
    assert anywhere.last.stdout.count("begun") == anywhere.last.stdout.count("over") == 6
    assert 0 < calls <= 5 * 30


@pytest.mark.slow
def test_waiting_for_a_sweeps_trials_costs_no_more_with_many_workers(here):
    wait = "touch begun-{n}; until [ -e go ]; do sleep 0.2; done"
    grid = ["--grid", f"n={','.join(map(str, range(12)))}", "--parallelism", "12"]
    here.ddpw("sweep", "--detach", "--name", "s", *grid, "--", "sh", "-c", wait)
    here.appear(*(f"begun-{n}" for n in range(12)))
    here.python(COUNTING + "    out([len([*Sweep.load('s').as_completed()]), len(calls)])")
    trials, calls = outputs(here.last.stdout)
    assert trials == 12 and 0 < calls <= 6 * 30


def test_the_last_lines_come_over_ssh_without_the_rest(laptop):
    text = f"seq 500000; {laptop.hold('a')}; echo last $RANK"
    job = laptop.configure(box={}).submit("--procs", "2", "--", "sh", "-c", text)
    last = "[rank 0] 500000\n[rank 1] 500000\n"
    eventually(lambda: laptop.ddpw("logs", "-n", "1", job).stdout == last)
    assert laptop.ddpw("logs", "-n", "0", job).stdout == ""
    follower = laptop.popen("ddpw", "logs", "-f", "-n", "2", "--rank", "1", job)
    assert [follower.stdout.readline() for _ in range(2)] == ["499999\n", "500000\n"]
    laptop.release("a")
    assert follower.stdout.read() == "last 1\n" and follower.communicate()[1] == ""
    assert laptop.json("logs", "-n", "1", job) == {"0": "last 0\n", "1": "last 1\n"}
    laptop.ddpw("sweep", "--name", "s", "--grid", "n=90000,90001", "--", "seq", "{n}")
    assert laptop.ddpw("logs", "-n", "1", "s").stdout == "[trial 0] 90000\n[trial 1] 90001\n"
    assert not list(laptop.home.rglob("rank-*.log"))
    assert len(laptop.ddpw("logs", "--rank", "0", job).stdout.splitlines()) == 500_001
