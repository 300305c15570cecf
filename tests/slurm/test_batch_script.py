"""What `ddpw script` prints. No Slurm is needed."""

import re
import sys
from pathlib import Path

import pytest

GOLDEN = Path(__file__).with_name("golden_batch.sh")


def directives(box, *flags):
    lines = box.ddpw("script", *flags, "train.py").stdout.splitlines()
    return {line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")}


def test_the_golden_script(here):
    script = here.ddpw(
        "script",
        *["--nodes", "2", "--gpus", "a100:4", "--cpus", "32", "--mem", "1.5G", "--time", "1-12"],
        *["--partition", "gpu", "--account", "lab", "--name", "my job", "--env", "A=$x y"],
        *["--set", "qos=high", "--set", "slurm_additional_parameters.mail_type=END"],
        *["--setup", "module load cuda", "train.py"],
    ).stdout
    script = re.sub(re.escape(sys.prefix) + r"/bin/python[\d.]*", "PYTHON", script)
    script = re.sub(r"runtimes/\w+", "runtimes/HASH", script.replace(str(here.home), "HOME"))
    assert script == GOLDEN.read_text()
    assert here.jobs() == []


def test_what_is_unset_is_left_to_the_site(here):
    options = {line.partition("=")[0] for line in directives(here)}
    assert options == {
        "cpus-per-task",
        "job-name",
        "nodes",
        "ntasks-per-node",
        "open-mode",
        "output",
        "requeue",
    }


def test_additional_parameters(here):
    extra = {"exclusive": True, "contiguous": False, "nice": None, "gres": "gpu:2", "time": 30}
    found = directives(here, "--gpus", "2", "--set", f"slurm_additional_parameters={extra}")
    assert {"exclusive", "gres=gpu:2", "time=30"} <= found
    assert not [line for line in found if re.match("contiguous|nice|gpus", line)]


def test_the_allocation_holds_timeout_seconds(here):
    assert "time=67" in directives(here, "--set", "timeout_seconds=3600")


def test_rendering_leaves_logging_alone(here):
    assert here.python("""
        import logging, ddpw_hpc.cli
        logging.basicConfig(filename="log", filemode="w")
        sys.argv[1:] = ["script", "x.py"]
        try: ddpw_hpc.cli.main()
        except SystemExit: logging.warning("still open")
        out([open("log").read(), logging.getLogger("submitit").handlers])
    """) == ["WARNING:root:still open\n", []]


def test_a_template_extends_the_default(here):
    here.write(
        "mine.j2",
        '{% extends "default.sh.j2" %}\n{% block setup %}\necho {{ platform.name }} '
        "${#x}\n{% endblock %}",
    )
    script = here.ddpw("script", "--name", "a b", "--set", "template=mine.j2", "train.py").stdout
    assert "echo 'a b' ${#x}\n" in script and "exec srun" in script


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#!/bin/bash\n{{ nope }}", "line 2: 'nope' is undefined"),
        ("{% if %}", "line 1"),
        ("#!/bin/bash", "never runs"),
    ],
)
def test_a_bad_template_is_refused(here, text, words):
    here.write("mine.j2", text)
    assert words in here.ddpw("script", "--set", "template=mine.j2", "train.py", code=2).stderr


@pytest.mark.slow
def test_text_is_written_as_utf8_in_an_ascii_locale(here):
    own = 'setup = ["echo \'größe\'"]\nenv = { A = "größe" }'
    here.write("ddpw.toml", f"[targets.slurm]\n{own}\n[targets.local]\n{own}")
    here.env |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert "export A='größe'" in here.ddpw("script", "nothing.py").stdout
    here.ddpw("run", "--", "sh", "-c", 'printf %s "$A" >seen')
    assert (here.dir / "seen").read_text() == "größe"
    here.write("ddpw.toml", '[targets.local]\nenv = { A = "süß" }')
    here.ddpw("run", "--", "sh", "-c", 'printf %s "$A" >seen')
    assert (here.dir / "seen").read_text() == "süß"
