"""Sweeps over scripts: their metrics as columns, and grids with dots, brackets and quotes."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.cli.grid_values import split

from ..dashboard.client import Server

LOGGING = """
import sys
from ddpw_hpc import context
lr, job = float(sys.argv[1].partition("=")[2]), context()
job.log(0, rare=lr + job.global_rank, lr=0)
for step in range(30_000 if lr == 0.1 else 2): job.log(step, loss=step)
job.log(30_000, loss=float("nan") if lr == 0.3 else 2 * lr, **{f"of{job.global_rank}": 1})
"""


@pytest.mark.slow
def test_the_last_value_of_each_metric_is_a_column_to_sort_by(here):
    here.write("m.py", LOGGING)
    grids = ["--grid", "model.lr=0.1,0.3,0.2", "--grid", "lr=x"]
    shown = here.ddpw("sweep", "--procs", "2", *grids, "m.py", "model.lr={model.lr}", "{lr}").stdout
    assert "loss" in shown and "0.4" in shown
    text = here.ddpw("result", "m", "--csv", "--sort", "-loss").stdout
    names = ("model.lr", "loss", "rare", "lr", "metric.lr", "of1")
    assert [[row[name] for name in names] for row in csv.DictReader(io.StringIO(text))] == [
        ["0.2", "0.4", "0.2", "x", "0", "1"],
        ["0.1", "0.2", "0.1", "x", "0", "1"],
        ["0.3", "nan", "0.3", "x", "0", "1"],
    ]
    assert here.python("out(Sweep.load('m').table()[0]['metrics']['loss'])") == 0.2
    page = Server(here).get(f"jobs/{here.jobs()[0].name}/trials", sort="loss")
    assert [row[page["columns"].index("loss")] for row in page["rows"]] == [0.2, 0.4, "nan"]


def test_metrics_of_trials_come_to_a_laptop(laptop):
    laptop.configure(cluster={})
    laptop.write("m.py", LOGGING)
    rows = laptop.json("sweep", "--grid", "lr=0.2,0.4", "m.py", "lr={lr}")
    assert [row["metrics"]["loss"] for row in rows] == [0.4, 0.8]


def test_a_dotted_name_in_braces_is_text_unless_it_is_swept(here):
    words = ["--", "echo", "{a.b}", "{{a.b}}", "{x.y}", "{{x.y}}", "${a.b}"]
    done = here.ddpw("sweep", "--grid", "a.b=[1,2]", *words)
    assert "{x.y} stays as it is" in done.stderr
    assert here.ddpw("logs", "echo", "--trial", "0").stdout == "[1,2] {a.b} {x.y} {{x.y}} ${a.b}\n"
    here.write("trials.csv", "a.b,c\n1,2\n,3\n")
    refused = here.ddpw("sweep", "--from", "trials.csv", *words, "{c}", code=2).stderr
    assert "line 3: there is no value for a.b" in refused


@pytest.mark.parametrize(
    "listed, values",
    [
        ("[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ("range(1,4)", ["range(1,4)"]),
        ("{a:[1,2],b:3}, f(g(1,2),3)x ,y", ["{a:[1,2],b:3}", "f(g(1,2),3)x", "y"]),
        ('"a,b", "say ""hi""",c', ["a,b", 'say "hi"', "c"]),
        ("'a,b',it's,'c'", ["a,b", "it's", "'c'"]),
        ('["a]",1],2', ['["a]",1]', "2"]),
        (":),:(,[a", [":)", ":(", "[a"]),
        ("a,,", ["a", "", ""]),
    ],
)
def test_a_grid_splits_outside_brackets_and_quotes(listed, values):
    assert split(listed) == values


NESTED = st.recursive(
    st.text("ab,]( ", max_size=4) | st.integers(), lambda inner: st.lists(inner, max_size=3)
)


@given(st.lists(st.lists(NESTED, max_size=3), min_size=1, max_size=4))
def test_lists_in_json_come_back_whole(lists):
    assert list(map(json.loads, split(",".join(map(json.dumps, lists))))) == lists


@given(st.text('a1.," -', max_size=12))
def test_a_grid_without_brackets_reads_as_a_row_of_csv(listed):
    row = next(csv.reader([listed], skipinitialspace=True), None) or [""]
    assert split(listed) == [cell.strip() for cell in row]
