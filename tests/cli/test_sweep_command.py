"""`ddpw sweep`, its trial files and its table."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import DdpwError
from ddpw_hpc.cli.cells import AS_TEXT, UNTYPED
from ddpw_hpc.cli.trial_files import Parameters, combine

from ..sandbox import AWKWARD

TRAIN = """
from __future__ import annotations
import os
def fit(lr: float, seed: int, tag: str = "=1+1"):
    print("fitting", seed)
    if seed == 3 and not os.path.exists("mended"): raise ValueError("unlucky")
    return {"loss": lr - seed, "tag": tag}
"""


@pytest.mark.slow
def test_a_grid_over_a_function(anywhere):
    anywhere.write("train.py", TRAIN)
    done = anywhere.ddpw(
        "sweep",
        "train.py:fit",
        "--grid",
        "lr=1,1e-1",
        "--grid",
        "seed=1,2,3",
        "--name",
        "s",
        code=1,
    )
    assert done.stdout.split()[:5] == ["TRIAL", "lr", "seed", "STATE", "SECONDS"]
    assert "2 of 6 trials failed: 2, 5" in done.stderr
    assert "4/6 completed, 2 failed" in anywhere.ddpw("ls").stdout and len(anywhere.json("ls")) == 1
    assert "Trial 5: Rank 0" in anywhere.ddpw("status", "s").stdout
    by_loss = anywhere.json("result", "s", "--sort", "loss", code=1)
    assert [row["index"] for row in by_loss] == [4, 1, 3, 0, 2, 5]
    assert by_loss[0]["parameters"] == {"lr": 0.1, "seed": 2}
    assert anywhere.ddpw("logs", "s", "--trial", "1").stdout == "fitting 2\n"
    anywhere.write("mended")
    anywhere.ddpw("retry", "s")
    rows = list(
        csv.DictReader(io.StringIO(anywhere.ddpw("result", "s", "--csv", "--sort", "-loss").stdout))
    )
    assert [row["loss"] for row in rows] == ["0.0", "-0.9", "-1.0", "-1.9", "-2.0", "-2.9"]
    assert {row["tag"] for row in rows} == {"'=1+1"}
    assert anywhere.ddpw("logs", "-f", "s").stdout.count("] fitting") == 6
    assert "none to retry" in anywhere.ddpw("retry", "s", code=2).stderr


@pytest.mark.parametrize(
    "words", [["show.py"], ["--", "python", "show.py"]], ids=["script", "command"]
)
def test_placeholders_take_values_as_text(here, words):
    here.write("show.py", "import json, sys; print(json.dumps(sys.argv[1:]))")
    (here.dir / "t.jsonl").write_text(json.dumps({"text": AWKWARD + "{lr}"}) + "\n")
    here.ddpw(
        "sweep",
        "--name",
        "s",
        "--from",
        "t.jsonl",
        "--grid",
        "lr=1e-3",
        *words,
        "--lr={lr}",
        "{text}",
        "${X}{{y}}",
    )
    assert json.loads(here.json("logs", "s")["0"]) == ["--lr=1e-3", AWKWARD + "{lr}", "${X}{y}"]


def test_a_decorated_function_keeps_its_platform_under_the_flags(here):
    here.script("""
        @wrapper(Platform(ipc_groups=None, n_procs_per_node=2))
        def fit(x, platform): return platform.world_size * x
    """)
    rows = here.json("sweep", "--nodes", "2", "main.py:fit", "--grid", "x=5")
    assert [row["result"] for row in rows] == [20]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["train.py:fit"], "Give trials with --grid"),
        (["train.py:fitt", "--grid", "lr=1"], "Did you mean 'fit'"),
        (["train.py:fit", "--grid", "lr=1", "--grid", "sed=1"], "Did you mean 'seed'"),
        (["train.py:fit", "--grid", "lr=1"], "no value for seed"),
        (["train.py:fit", "--grid", "lr=1", "--grid", "seed=1.5"], "'1.5' is not a whole number"),
        (["train.py:fit", "--grid", "lr"], "NAME=VALUE,VALUE"),
        (["train.py:fit", "--grid", "lr=1", "extra"], "one too many"),
        (["train.py:fit", "--from", "none.csv"], "Cannot read none.csv"),
        (["--grid", "lr=1", "--", "echo", "{rl}"], "no placeholder 'lr'"),
        (
            [*(f"--grid={name}={'1,' * 200}1" for name in "abc"), "--", "echo", "{a}{b}{c}"],
            "at most 1,000,000",
        ),
    ],
)
def test_bad_sweeps_are_refused(here, words, said):
    here.write("train.py", TRAIN)
    assert said in here.ddpw("sweep", *words, code=2).stderr
    assert here.jobs() == []


TYPED = Parameters({"lr": float, "batch_size": int, "amp": bool, "tag": str}, frozenset({"lr"}))
PLAIN = Parameters(dict.fromkeys(TYPED.kinds, UNTYPED), frozenset({"lr"}))
TRIALS = [
    {"lr": 0.001, "batch_size": 32, "amp": True, "tag": "007"},
    {"lr": 0.5, "batch_size": 64, "amp": False, "tag": "é, b"},
]
CLEAN = 'lr,batch_size,amp,tag\n0.001,32,true,007\n0.5,64,false,"é, b"\n'


def read(tmp_path, content, parameters=TYPED):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return combine([], tmp_path / "t.csv", parameters)


@pytest.mark.parametrize("parameters", [TYPED, PLAIN], ids=["annotated", "plain"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        "lr\tbatch_size\tamp\ttag\n0.001\t32\ttrue\t007\n0.5\t64\tfalse\té, b".encode("utf-16"),
        "sep=;\nlr;batch_size;amp;tag\n0,001;32;TRUE;007\n;;;\n0,5;64;FALSE;é, b\n\n",
        "Trials, December,,,\n,,,,\n,LR, Batch Size ,amp,tag,\n,1e-3, "
        '32,TRUE,007,\n,.5,64,False, "é, b",\n',
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, TRIALS)),
        json.dumps(TRIALS, indent=2),
    ],
)
def test_files_as_people_save_them(tmp_path, content, parameters):
    assert json.dumps(read(tmp_path, content, parameters)) == json.dumps(TRIALS)


def test_annotations_decide_and_an_empty_cell_takes_the_default(tmp_path):
    assert json.dumps(read(tmp_path, "lr,batch_size,amp,tag\n1,1e3,no,1\n2,,,\n")) == json.dumps(
        [{"lr": 1.0, "batch_size": 1000, "amp": False, "tag": "1"}, {"lr": 2.0}]
    )
    assert read(tmp_path, "lr,amp\n") == read(tmp_path, "") == []


def test_stray_text_among_numbers_and_an_empty_file_get_a_warning(tmp_path, capsys):
    assert read(tmp_path, "lr\n0.1\nn/a\n", PLAIN) == [{"lr": 0.1}, {"lr": "n/a"}]
    read(tmp_path, "")
    said = capsys.readouterr().err
    assert "line 3, lr: 'n/a' is passed as text" in said and "holds no trials" in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("lr;batch_size\n1;1,024\n", "line 2, batch_size: '1,024' is ambiguous"),
        ("lr;batch_size\n0,1;1.024\n", "'1.024' is ambiguous"),
        ("lr\n0,1\n", "Is a comma in it a decimal mark?"),
        ("lr,amp\n10%,true\n", "looks like a formatted number"),
        ("lr,amp\n,true\n", "line 2: there is no value for lr"),
        ("lr,batch_sise\n1,2\n", "Did you mean 'batch_size'"),
        ("lr,LR\n1,2\n", "two columns for lr"),
        ("0.1,32\n", "no header row"),
        ('{"lr": 1}\n{"lr": }', "line 2: this is not JSON"),
        (b"PK\3\4\0", "not a text file"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, words):
    with pytest.raises(DdpwError) as caught:
        read(tmp_path, content, PLAIN)
    assert words in str(caught.value)


def untyped(kind=UNTYPED, **kinds):
    return Parameters(dict.fromkeys(["name", "epochs"], kind) | kinds, frozenset())


@pytest.mark.parametrize("kind", [UNTYPED, AS_TEXT], ids=["function", "command"])
@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("\t64,64\t0.1", "line 2, name: '64,64' is ambiguous"),
        ("\t12,5\t10", "line 2, name: '12,5' is ambiguous"),
        (";0,1;0.5", "line 2, name: '0,1' is ambiguous"),
        (";64,64;10", "line 2, name: '64,64' is ambiguous"),
        (";256,128;0,001", "line 2, name: '256,128' is ambiguous"),
        (";0,001;1.500", "line 2, epochs: '1.500' is ambiguous"),
        (";0,1,2;1\n0,1;2", "line 3, name: '0,1' is ambiguous"),
        (",a,10\nb,20\nTotal,30", "line 4 is labelled 'Total' and holds the sum of epochs"),
        (",a,10\nGrand total:,10", "line 3 is labelled 'Grand total:'"),
        (",TOTAL,30\na,10\nb,20", "line 2 is labelled 'TOTAL'"),
        (",a,1\na,2\na Total,3\nb,5", "line 4 is labelled 'a Total'"),
        (";a;0,1\nb;0,2\nSumme;0,3", "line 4 is labelled 'Summe'"),
        (",a,1\nb,2\nc,2\nAverage,1.67", "line 5 is labelled 'Average' and holds the mean"),
        (",a,#DIV/0!", "line 2, epochs: #DIV/0! is a formula's error"),
    ],
)
def test_a_list_is_no_decimal_and_a_total_is_no_trial(tmp_path, kind, rows, words):
    """The first character of `rows` is the separator."""
    with pytest.raises(DdpwError, match=words):
        read(tmp_path, f"name{rows[0]}epochs\n{rows[1:]}\n", untyped(kind))


@pytest.mark.parametrize(
    ("rows", "parameters", "last", "warning"),
    [
        ("\t64,64\t0.1", untyped(name=str), ["64,64", 0.1], ""),
        ("\t64,64\t0.1", untyped(name=float | None), [64.64, 0.1], ""),
        ("\t0,1\t1.024", untyped(name=str | None), ["0,1", 1.024], ""),
        ("\t0,001\t0.5\n1,024\t2.5", untyped(), [1.024, 2.5], ""),
        (";0,5;1,024", untyped(epochs=float), [0.5, 1.024], ""),
        (";0,5;0,25", untyped(AS_TEXT), ["0.5", "0.25"], ""),
        (',"64,64",0.1', untyped(AS_TEXT), ["64,64", "0.1"], ""),
        (";1,5;10", untyped(), [1.5, 10], "line 2, name: '1,5' is read as 1.5"),
        ("\t0,1\t10", untyped(), [0.1, 10], "line 2, name: '0,1' is read as 0.1"),
        (",max,1\nmean,2\nsum,3", untyped(), ["sum", 3], ""),
        (",Max,5\nMin,5\nMean,5", untyped(), ["Mean", 5], ""),
        (",a,1\nb,2\nTotal variation,3", untyped(), ["Total variation", 3], ""),
        (",a,10\nb,20\nTotal,7", untyped(), ["Total", 7], "line 4 is labelled 'Total', and runs"),
        (",a,10\nb,20\n,30", untyped(), [30], "line 4 holds the sum of epochs, and runs"),
        (",a,10\n#b,20", untyped(), ["#b", 20], "line 3 starts with #"),
    ],
)
def test_what_has_one_likely_meaning_is_read(tmp_path, capsys, rows, parameters, last, warning):
    trials = read(tmp_path, f"name{rows[0]}epochs\n{rows[1:]}\n", parameters)
    said = capsys.readouterr().err
    assert list(trials[-1].values()) == last
    assert warning in said if warning else not said


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_column_with_its_total_is_refused(tmp_path_factory, numbers, separator):
    rows = [("name", "epochs"), *(("a", number) for number in numbers), ("Total", sum(numbers))]
    text = "\n".join(f"{name}{separator}{epochs}" for name, epochs in rows)
    with pytest.raises(DdpwError, match=f"line {len(rows)} is labelled 'Total'"):
        read(tmp_path_factory.getbasetemp(), text, untyped())


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False),
            st.integers(),
            st.booleans(),
            st.text('ab,;"\né', min_size=1).map("<{}>".format),
        ),
        max_size=4,
    ),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_writes_reads_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([TYPED.kinds, *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue()) == [
        dict(zip(TYPED.kinds, row, strict=True)) for row in rows
    ]


@given(st.text('lr,;"\n 01.e-{}:[]\t'))
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, text):
    try:
        assert all(
            "lr" in trial for trial in read(tmp_path_factory.getbasetemp(), f"lr{text}", PLAIN)
        )
    except DdpwError as error:
        assert "t.csv" in str(error)
