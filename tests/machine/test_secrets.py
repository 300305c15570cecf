"""Secrets stay out of the job folder, however they are escaped and whoever prints them."""

import json
import os
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ddpw_hpc.machine.secrets import Mask

# A mask that works leaves neither end of a secret, whatever has become of the middle.
START, END = "hunter", "2secret"
SECRET = f"{START}\"ü' \\$/&{END}"
secrets = st.text("\"'\\ü€😀 \t\n\x1b$`/&%+<~=!*,a", max_size=5).map(f"{START}{{}}{END}".format)

ESCAPES = [
    str,
    repr,
    ascii,
    json.dumps,
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: repr(text.encode()),
    lambda text: repr(f'"{text}"'),
    lambda text: repr(f"'{text}'"),
    shlex.quote,
    quote,
    quote_plus,
]


def masked(values, *pieces):
    mask = Mask(values)
    return b"".join(map(mask.feed, pieces)) + mask.flush()


def is_hidden(text):
    return "***" in text and START not in text and END not in text


@settings(max_examples=15)
@given(secrets)
@example(SECRET)
def test_escapes_and_escapes_of_escapes_are_masked(secret):
    mask = Mask([secret])
    for inner in ESCAPES:
        for outer in ESCAPES:
            text = outer(inner(secret))
            assert is_hidden(mask.text(text)) and is_hidden(mask.text(repr(text))), text


@settings(max_examples=15)
@given(secrets, st.sampled_from(["C", "C.UTF-8"]))
@example(SECRET, "C")
def test_what_bash_makes_of_a_secret_is_masked(secret, locale):
    script = 'printf "%q\\n" "$T"; export -p; set; echo "${T@Q}"; set -x; U=$T; : "a=$T"'
    variables = {"T": secret, "LC_ALL": locale, "PATH": os.environ["PATH"]}
    shown = subprocess.check_output(["bash", "-c", script], env=variables, stderr=subprocess.STDOUT)
    assert is_hidden(masked([secret], shown).decode())


@given(st.lists(st.text('ab"\n', min_size=1, max_size=3), min_size=1, max_size=3), st.data())
def test_a_stream_is_masked_the_same_wherever_it_is_split(values, data):
    pieces = data.draw(st.lists(st.text('ab"\n\\.', max_size=4).map(str.encode), max_size=6))
    whole = masked(values, b"".join(pieces))
    assert masked(values, *pieces) == whole
    assert not any(value.encode() in whole for value in values)


def test_other_output_passes_at_once_and_unchanged():
    line = b"a hunter\\ %22 \xff 10%\r"
    assert Mask([SECRET, ""]).feed(line) == line


def test_lines_and_a_start_that_was_cut_off_are_masked():
    mask = Mask(["first line/of a key\nsecond line", "undecodable\udcff"])
    assert mask.text("> second line, first%20line%2Fof%20a%20key") == "> ***, ***"
    assert mask.text("a long message that ends in first line/o").endswith("ends in ***")
    assert masked(["undecodable\udcff"], b"undecodable\xff") == b"***"


def assert_nothing_stored(sandbox):
    for path in filter(os.path.isfile, (sandbox.home / "jobs").rglob("*")):
        content = path.read_bytes()
        assert START.encode() not in content and END.encode() not in content, path


def test_neither_setup_nor_an_escaped_error_stores_a_secret(anywhere):
    (anywhere.root / "late").write_text(f"{END}-'{START}")
    (anywhere.root / "file").write_text(f"{START}-in-a-file-{END}\n")
    anywhere.write("task.py", "import json, os; raise ValueError(json.dumps(os.environ['LATE']))")
    setup = [
        "echo one $TOKEN; cat ../late ../file",  # LATE is not set yet.
        "set -aeux",
        'export LATE="$(cat ../late)"',
        "echo two >/dev/stderr; env | grep -e ^TOKEN -e ^LATE",
    ]
    references = {"TOKEN": "env://TOKEN", "LATE": "env://LATE", "KEY": "file://../file"}
    flags = [f"--setup={line}" for line in setup] + ["--set", f"secrets={json.dumps(references)}"]
    done = anywhere.ddpw("run", *flags, "task.py", env={"TOKEN": SECRET}, code=1)
    assert 'ValueError: "***"' in done.stderr
    log = (anywhere.jobs()[0] / "launch-0/batch.log").read_text()
    assert "one ***\n******\n" in log and "two\n" in log and "TOKEN=***" in log
    assert_nothing_stored(anywhere)


@pytest.mark.parametrize(
    "ending",
    ["false", "exit 3", "set -u; : $UNSET", "trap 'echo $TOKEN' EXIT; false"],
)
def test_a_setup_that_fails_is_explained_without_the_secret(here, ending):
    (here.root / "token").write_text(SECRET)
    failing = f'set -x; TOKEN=$(cat ../token); echo "no luck with $TOKEN"; {ending}'
    flags = ["--setup", "echo earlier", "--setup", failing, "--set", 'secrets=["TOKEN"]']
    said = here.ddpw("run", *flags, "--", "true", code=1).stderr
    assert "The setup command `set -x" in said and "no luck with ***" in said and is_hidden(said)
    assert (here.jobs()[0] / "launch-0/batch.log").read_text() == "earlier\n"
    assert_nothing_stored(here)


def test_output_that_no_python_can_mask_is_left_out(here):
    here.shadow("python3", "exit 1")
    flags = ["--setup", "echo $TOKEN; false", "--set", "interpreter=/no/python"]
    here.ddpw(
        "run", *flags, "--set", 'secrets=["TOKEN"]', "--", "true", env={"TOKEN": SECRET}, code=1
    )
    assert "is left out" in (here.jobs()[0] / "launch-0/batch.log").read_text()
    assert_nothing_stored(here)


@pytest.mark.parametrize(
    "place", [["--env", f"COPY={SECRET}", "--", "true"], ["--", "echo", SECRET]]
)
def test_a_secret_that_a_record_would_hold_as_json_is_refused(here, place):
    done = here.ddpw("run", "--set", 'secrets=["TOKEN"]', *place, env={"TOKEN": SECRET}, code=2)
    assert "where it would be stored" in done.stderr and here.jobs() == []
