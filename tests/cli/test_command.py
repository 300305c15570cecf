"""The `ddpw` command: its reports, exit codes and usage errors."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from ddpw_hpc.cli.app import COMMANDS
from ddpw_hpc.control.admin import doctor
from ddpw_hpc.control.submit import submission


@pytest.mark.slow
def test_submit_prints_only_the_id_and_reports_are_json(here):
    done = here.ddpw("submit", "--name", "[bold]x", "--procs", "2", "--", "sh", "-c", "echo r$RANK")
    (job,) = done.stdout.splitlines()
    assert here.json("wait", job)["state"] == "completed"
    (row,) = here.json("ls")
    assert (row["id"], row["name"], row["exit_code"], row["world_size"]) == (job, "[bold]x", 0, 2)
    assert here.json("logs", job) == {"0": "r0\n", "1": "r1\n"}
    assert here.ddpw("logs", "--rank", "1", "[bold]x").stdout == "r1\n"
    assert here.json("result", job) is None
    assert here.json("cancel", job) == {"id": job, "cancelled": False, "state": "completed"}
    assert "[bold]x" in here.ddpw("ls").stdout and "completed" in here.ddpw("status", job).stdout


def test_result_shows_values_and_fails_like_the_job(here):
    here.python("""
        import numpy
        calls = Wrapper(P(ipc_groups=None))
        calls.options(name="good").submit(lambda: {"loss": float("nan"), "w": numpy.ones(2)})
        calls.options(name="bad").submit(lambda: sys.exit(5))
    """)
    assert here.json("result", "good") == {"loss": "nan", "w": [1.0, 1.0]}
    assert "exited with code 5" in here.ddpw("result", "bad", code=5).stderr
    here.ddpw("wait", "good", "bad", code=5)


@pytest.mark.slow
def test_a_name_means_its_newest_job_and_a_prefix_must_be_unique(here):
    jobs = [here.submit("--name", "twin", "--", "true") for _ in range(2)]
    assert here.wait("twin")["id"] == jobs[1]
    here.wait(jobs[0])
    for job, name in zip(jobs, ("same1", "same2"), strict=True):
        (here.home / "jobs" / job).rename(here.home / "jobs" / name)
    assert "starts 2 ids" in here.ddpw("status", "same", code=2).stderr


def test_wait_gives_up_and_cancel_ends_the_job(here):
    job = here.submit("--", "sleep", "600")
    assert "It goes on" in here.ddpw("wait", "--timeout", "0.1", job, code=124).stderr
    assert "after 0.1 s" in here.ddpw("result", "--timeout", "0.1s", job, code=124).stderr
    here.ddpw("cancel", job)
    assert here.processes() == {}
    assert here.ddpw("wait", job, code=130).stderr.count("cancelled") == 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run"], "Say what to run"),
        (["run", "trian.py"], "Did you mean 'train.py'"),
        (["run", "-m", "nothing_here"], "no module 'nothing_here'"),
        (["run", "--", "no-such-program"], "no program"),
        (["run", "--", "./tool.sh"], "chmod +x"),
        (["run", "--nodes", "-1", "train.py"], "n_nodes must be"),
        (["run", "--mem", "much", "train.py"], "mem_per_node must be"),
        (["run", "--env", "A", "train.py"], "--env takes NAME=VALUE"),
        (["run", "--set", "sede=1", "train.py"], "Did you mean 'seed'"),
        (["run", "--gpu", "1", "train.py"], "No such option"),
        (["run", "--after", "nobody", "train.py"], "No job"),
        (["status", "../.."], "No job"),
        (["clean", "--older-than", "soon"], "not a duration"),
        (["run", "train"], "Did you mean train.py"),
        (["run", "train.py:fit"], "is for `ddpw sweep`"),
        (["wait", "--timeout", "soon", "train"], "--timeout takes seconds, or a span"),
        (["cloud", "connect", "runpod"], "takes it as --secret-ref"),
    ],
)
def test_usage_errors_exit_2_without_a_traceback(here, words, said):
    here.write("train.py")
    here.write("tool.sh")
    done = here.run("ddpw", *words, code=2)
    assert said in done.stderr and "Traceback" not in done.stderr
    assert done.stdout == "" and here.jobs() == []


def test_help_and_typos_know_every_command_and_a_call_loads_only_its_own(here):
    shown = here.run("ddpw", "--help").stdout
    assert re.findall(r"(?m)^\W (\w+)  ", shown) == list(COMMANDS)
    assert "Start jobs" in shown and "<bool>" not in shown
    assert "Did you mean 'status'" in here.ddpw("statsu", code=2).stderr
    assert "--limit" in here.ddpw("ls", "--limit", "0", code=2).stderr
    imports = here.ddpw("submit", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert submission.__name__ in imports
    assert doctor.__name__ not in imports


def test_the_shell_completes_commands_and_ids(here):
    job = here.submit("--", "true")

    def complete(line):
        variables = {
            "_DDPW_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        return here.run("ddpw", env=variables).stdout.split()

    assert complete("ddpw can") == ["cancel"]
    assert complete(f"ddpw logs {job[:2]}") == [job]


def test_slips_that_would_run_a_job_on_the_login_node_are_pointed_out(here):
    here.write("train.py", "import sys; print(sys.argv[1:])  # It takes --gpus.")
    done = here.run("ddpw", "run", "train.py", "--gpus", "1", "--target=slurm")
    assert done.stdout == "['--gpus', '1', '--target=slurm']\n"
    assert "--target follows train.py" in done.stderr
    said = here.run("ddpw", "run", "--partition", "gpu", "train.py", "--time", "3").stderr
    assert "--partition is for a cluster" in said and "follows" not in said


def test_a_traceback_shows_once_in_each_place(here):
    here.write("train.py", "1 / 0")
    apart = here.ddpw("run", "train.py", code=1)
    together = here.ddpw("run", "train.py", code=1, stderr=subprocess.STDOUT).stdout
    assert [text.count("Traceback") for text in (apart.stdout, apart.stderr, together)] == [1, 1, 1]


def test_tables_survive_another_encoding_and_a_narrow_terminal(here):
    here.wait(job := here.submit("--name", "done✓", "--", "true"))
    assert "done\\u2713" in here.ddpw("ls", env={"PYTHONIOENCODING": "latin-1"}).stdout
    screen, terminal = pty.openpty()
    here.ddpw("ls", stdout=terminal, env={"COLUMNS": "40", "TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:
        while part := file.read(4096):
            shown += part
    text = re.sub(r"\x1b\[[\d;]*m", "", shown.decode())
    assert {job, "done✓", "completed", "local", "SUBMITTED"} <= set(text.split())
    assert max(map(len, text.splitlines())) <= 40


def test_ctrl_c_while_the_command_loads_is_quiet(here):
    here.write("early/typer.py", "import signal; signal.raise_signal(signal.SIGINT)")
    here.write("early/sitecustomize.py", "import signal as s; s.signal(2, s.default_int_handler)")
    assert here.ddpw("ls", code=130, env={"PYTHONPATH": "early"}).stderr == ""


def test_a_command_finds_the_programs_of_its_interpreter(here):
    tools = here.write("../env/tool", "#!/bin/sh\ncommand -v python", executable=True).parent
    (python := tools / "python").symlink_to(os.path.realpath(sys.executable))
    shown = here.ddpw("run", "--set", f"interpreter={python}", "--", "tool").stdout
    assert Path(shown.strip()).resolve() == python.resolve() and "/env/" in shown
