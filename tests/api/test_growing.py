"""Adding trials to a sweep."""

import json

import pytest

from ..sandbox import eventually

pytestmark = pytest.mark.slow

WORK = """
def work(x, power=2):
    with open("runs", "a") as file: file.write(f"{x}\\n")
    if x == "hold": Path("held").touch(); until("go")
    if x == "bad": raise ValueError("no good")
    return x if isinstance(x, str) else x ** power
"""


def test_new_trials_start_beside_a_running_one_and_share_its_table(anywhere):
    seen, results, rows = anywhere.python(
        WORK
        + """
if __name__ == "__main__":
    sweep = remote(work, target=os.environ["TARGET"]).submit_map(["hold"], parallelism=3)
    until("held")
    seen = []
    for trial in sweep.extend([2]).as_completed():
        seen.append(trial.index)
        if trial.index == 1: sweep.extend([(2, 3), 4])
        if len(seen) == 3: Path("go").touch()
    out(seen); out(sweep.results()); out([row["parameters"] for row in sweep.table()])
"""
    )
    assert (seen[0], seen[-1], sorted(seen)) == (1, 0, [0, 1, 2, 3])
    assert results == ["hold", 4, 8, 16]
    assert rows == [{"x": "hold"}, {"x": 2}, {"x": 2, "power": 3}, {"x": 4}]
    anywhere.assert_no_survivors()


def test_an_ended_sweep_runs_only_the_new_trials_with_its_own_code(here):
    first = here.python(
        WORK
        + """
if __name__ == "__main__":
    sweep = remote(work).submit_map([2, "bad", "hold", 3], parallelism=1)
    until("held"); sweep.cancel(); out(sweep.id)
"""
    )
    here.write("main.py", "raise SystemExit('edited')")
    states, refusal, after = here.python(
        """
        sweep = Sweep.load(sys.argv[1])
        sweep.extend([5]).wait()
        out([[t.state, t.error and str(t.error) or t.result()] for t in sweep])
        failure(lambda: sweep.extend([(1, 2, 3)]))
        Path("go").touch()
        out([str(value)[:4] for value in sweep.retry_failed().results(return_exceptions=True)])
        """,
        first,
        name="other.py",
    )
    assert [state for state, _ in states] == [
        "completed",
        "failed",
        "cancelled",
        "cancelled",
        "completed",
    ]
    assert states[4][1] == 25 and "no good" in states[1][1]
    assert "takes 2 arguments, not 3" in refusal["text"]
    assert after == ["4", "Tria", "hold", "9", "25"]
    assert (here.dir / "runs").read_text().split() == ["2", "bad", "hold", "5", "bad", "hold", "3"]


def test_extensions_that_race_with_each_other_and_with_the_end_all_run_once(here):
    here.write(
        "extend.py",
        """
        import sys, time
        from ddpw_hpc import Sweep
        for n in range(8):
            Sweep.load("work").extend([int(sys.argv[1]) + n]); time.sleep(n * 0.06)
    """,
    )
    results = here.python(
        WORK
        + """
if __name__ == "__main__":
    sweep = remote(work).submit_map([0], parallelism=2, power=1)
    callers = [subprocess.Popen([sys.executable, "extend.py", str(n)]) for n in (10, 20, 30)]
    assert [caller.wait() for caller in callers] == [0, 0, 0]
    out([sweep.results(), [row["parameters"]["x"] for row in sweep.table()]])
"""
    )
    expected = [0, *(base + n for base in (10, 20, 30) for n in range(8))]
    assert sorted(results[0]) == expected and results[0] == results[1]
    assert sorted(map(int, (here.dir / "runs").read_text().split())) == expected
    here.assert_no_survivors()


def test_cancel_ends_the_added_workers_too(cluster):
    cluster.write("hold.sh", "touch in-$1; sleep 300")
    sweep = cluster.ddpw("sweep", "--detach", "--grid", "x=a", "--", "bash", "hold.sh", "{x}")
    cluster.appear("in-a")
    cluster.ddpw("sweep", "--detach", "--extend", sweep.stdout.strip(), "--grid", "x=a,b,c")
    cluster.appear("in-b", "in-c")
    cluster.ddpw("cancel", sweep.stdout.strip())
    eventually(lambda: not cluster.run("/usr/bin/squeue", "-h").stdout, timeout=60)
    assert [row["state"] for row in cluster.json("result", "bash", code=None)] == ["cancelled"] * 3


def test_the_command_passes_over_known_combinations_and_reads_values_by_their_types(here):
    here.python("""
        import enum
        class Rule(enum.Enum): sgd = 1; adam = 2
        def fit(lr: float, rule: Rule, tag: str = "x", seed=0):
            return [lr, rule is Rule.adam, tag, seed]
        if __name__ == "__main__": remote(fit).map([(1, Rule.sgd), (0.5, Rule.adam)], seed=7)
    """)
    here.write("main.py", "raise SystemExit('edited')")
    grid = ["--grid", "lr=1,0.5", "--grid", "rule=sgd,adam", "--grid", "tag=x,007"]
    done = here.ddpw("sweep", "--json", "--extend", "fit", *grid)
    assert "added 6 trials" in done.stderr and "passed over 2" in done.stderr
    results = [row["result"] for row in json.loads(done.stdout)]
    assert results[:4] == [
        [1, False, "x", 7],
        [0.5, True, "x", 7],
        [1, False, "007", 7],
        [1, True, "x", 7],
    ]
    assert "added 0 trials" in here.ddpw("sweep", "--extend", "fit", *grid).stderr
    assert "8/8 completed" in here.ddpw("status", "fit").stdout
    for words, cause in (
        (["--grid", "lr=2"], "no value for rule"),
        (["--grid", "rate=2"], "no parameter 'rate'"),
        ([*grid, "--mem", "1G"], "only --grid or --from"),
        ([*grid, "main.py:fit"], "only --grid or --from"),
    ):
        assert cause in here.ddpw("sweep", "--extend", "fit", *words, code=2).stderr


def test_a_sweep_on_the_cluster_grows_from_the_laptop(laptop):
    laptop.configure(cluster={})
    laptop.write("say.sh", f"echo $1; [ $1 != a ] || {{ {laptop.hold('a')}; }}")
    sweep = laptop.ddpw("sweep", "--detach", "--grid", "x=a", "--", "bash", "say.sh", "{x}")
    extend = ["--extend", sweep.stdout.strip()]
    eventually(lambda: laptop.has_begun("a"))
    laptop.ddpw("sweep", "--detach", *extend, "--grid", "x=a,b")
    laptop.release("a")
    laptop.ddpw("wait", "bash")
    rows = laptop.json("sweep", *extend, "--grid", "x=b,c")
    assert [(row["parameters"]["x"], row["state"]) for row in rows] == [
        (x, "completed") for x in "abc"
    ]
    logs, refusal = laptop.python("""
        sweep = Sweep.load("bash").extend([{"x": 4}]); sweep.wait()
        out([trial.logs() for trial in sweep]); failure(lambda: sweep.extend(["d"]))
    """)
    assert logs == ["a\n", "b\n", "c\n", "4\n"] and "must be a dict" in refusal["text"]
