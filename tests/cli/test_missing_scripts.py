"""A script that does not exist is refused before it waits or costs."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.control.bundle import script_operand


@pytest.mark.slow
def test_no_command_plans_or_rents_for_a_missing_script(renter):
    cloud = renter.join("runpod")
    renter.write("train.py"), renter.write("settings.py")
    flags = ("--target", "runpod", "--gpus", "1", "--budget", "5")
    for words in (
        ("plan", *flags, "trian.py"),
        ("plan", *flags, "--", "python", "trian.py"),
        ("run", *flags, "--", "python3", "-u", "trian.py", "--config", "settings.py"),
        ("submit", *flags, "--detach", "--", "torchrun", "--standalone", "trian.py"),
        ("run", "--", "python", renter.dir / "trian.py"),
    ):
        assert "trian.py. Did you mean 'train.py'?" in renter.run("ddpw", *words, code=2).stderr
    assert not renter.jobs() and not cloud.created
    renter.run("ddpw", "plan", *flags, "--", "python", "/of/the/image.py")
    setup = ("--setup", "echo 'print(7)' >made.py")
    assert renter.run("ddpw", "run", *setup, "--", "python", "made.py").stdout == "7\n"


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("/usr/bin/python3.12 -uO -Wignore run --out new.py", "run"),
        ("env A=b.py bash -eu go.sh", "go.sh"),
        ("uv run python a.py", "a.py"),
        ("uv run a.py", "a.py"),
        ("accelerate launch --config_file c.yaml a.py b.py", "a.py"),
        ("python -m black new.py", None),
        ("python -X dev a.py", None),
        ("sh -c 'cd sub; python a.py'", None),
        ("torchrun -m package new.py", None),
        ("uv run --directory sub a.py", None),
        ("uv init --script new.py", None),
        ("env -C sub python a.py", None),
        ("touch new.py", None),
    ],
)
def test_only_a_word_that_is_certain_to_be_opened_counts_as_the_script(command, script):
    assert script_operand.find(shlex.split(command)) == script


WORDS = st.sampled_from(["python", "env", "uv", "run", "torchrun", "sh", "-m", "-u", "a.py", "A=1"])


@given(st.lists(WORDS | st.text(max_size=3), max_size=6))
def test_the_script_is_always_one_of_the_arguments(words):
    assert script_operand.find(words) in (None, *words[1:])
