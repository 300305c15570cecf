"""A Slurm cluster over SSH, from a laptop that has no Slurm and shares no files with it."""

import shutil
import sys
from pathlib import Path

import pytest

from .. import wheels
from ..laptop import BARE_PYTHON
from ..sandbox import AWKWARD, eventually, outputs


def test_join_list_use_and_leave(laptop):
    laptop.write("../home/config.toml", "# mine\n")
    shown = laptop.ddpw("join", "cluster", "--label", "site=lab", "--interpreter", BARE_PYTHON)
    assert "Slurm cluster" in shown.stdout and "3.11" in shown.stdout
    assert laptop.json("join", f"{laptop.lab.user}@n2", "--kind", "host")["name"] == "n2"
    assert "is cluster already" in laptop.ddpw("join", "n1", "--name", "cluster", code=2).stderr
    assert "nowhere" in laptop.ddpw("join", "nowhere", "--name", "x", code=1).stderr
    assert "/no/python" in laptop.ddpw("join", "box", "--interpreter", "/no/python", code=2).stderr
    rows = {row["name"]: row for row in laptop.json("targets")}
    assert list(rows) == ["local", "cluster", "n2"] and rows["cluster"]["labels"] == {"site": "lab"}
    assert "a100" in rows["cluster"]["free"] and "CPU" in rows["n2"]["free"]

    laptop.aim("cluster")
    job = laptop.submit("--", "sh", "-c", "hostname")
    laptop.ddpw("leave", "cluster")
    assert laptop.wait(job)["state"] == "completed"
    assert laptop.ddpw("logs", job).stdout.startswith("n")
    assert "no such target" in laptop.ddpw("run", "--", "true", code=2).stderr
    assert (laptop.home / "config.toml").read_text().startswith("# mine\n")


@pytest.mark.parametrize(
    ("target", "transport"), [("cluster", "paramiko"), ("jumped", "openssh"), ("box", "auto")]
)
def test_a_function_runs_there_and_everything_comes_back(laptop, target, transport):
    laptop.configure(**{target: {"transport": transport}})
    laptop.run("git", "init", "-q")
    laptop.write(".gitignore", "*.csv\n")
    for name in ("notes.csv", ".env", "data/big.txt", "exp/settings.txt"):
        laptop.write(name, "x")
    laptop.write("exp/shapes.py", "class Box:\n    def __init__(self, n): self.blob = bytes(n)\n")
    laptop.script(
        """
        from shapes import Box
        def task(text):
            print(text, os.environ["TOKEN"], os.environ["FROM_FILE"])
            (context().output_dir / "sub").mkdir()
            (context().output_dir / "sub/model.pt").write_text("weights")
            (context().output_dir / "last.pt").symlink_to("sub/model.pt")
            (context().output_dir / "escape").symlink_to("../../../../..")
            Path("made.txt").write_text("here")
            sent = [str(p) for p in Path("..").rglob("*") if p.suffix in (".txt", ".csv")]
            return Box(200_000), os.uname().nodename, sys.executable, sorted(sent)
        def bad(): raise KeyError("nope")
        if __name__ == "__main__":
            where = P(secrets={"TOKEN": "env://MINE", "FROM_FILE": "file://~/.token"})
            job = remote(task, platform=where).submit(sys.argv[1])
            box, *rest = job.result()
            files = sorted(str(p.relative_to(job.output_dir)) for p in job.output_dir.rglob("*"))
            out([len(box.blob), *rest, job.logs(), files, (job.output_dir / "last.pt").read_text()])
            failure(remote(bad, platform=P()).run)
            out(remote(pow, platform=P()).map([(2, n) for n in range(5)], parallelism=2))
        """,
        "exp/main.py",
    )
    (laptop.lab.path / "laptop/.token").write_text("file-secret-456\n")
    done = laptop.run(
        "python", "main.py", AWKWARD, cwd=laptop.dir / "exp", env={"MINE": "hush-hush-123"}
    )
    (size, host, python, sent, logs, files, last), error, powers = outputs(done.stdout)
    assert (size, python, last, powers) == (200_000, BARE_PYTHON, "weights", [1, 2, 4, 8, 16])
    assert host.startswith("n") and logs == f"{AWKWARD} *** ***\n"
    assert sent == ["../exp/made.txt", "../exp/settings.txt"]
    assert files == ["exp", "exp/made.txt", "last.pt", "sub", "sub/model.pt"]
    assert error["cause"] == "KeyError('nope')" and "raise KeyError" in error["traceback"]
    assert done.stderr.count("stay behind") == 1 and ".env, data/, notes.csv" in done.stderr
    for folder in (laptop.home, laptop.far_home / "jobs"):
        stored = b"".join(p.read_bytes() for p in folder.rglob("*") if p.is_file())
        assert b"hush-hush-123" not in stored and b"file-secret-456" not in stored


def test_the_login_nodes_commands_work_from_here(laptop):
    laptop.configure(cluster={"job_root": "$HOME/scratch", "setup": ["module load demo"]})
    laptop.write(
        "own.sh.j2", '{% extends "default" %}{% block before %}export OWN=1\n{% endblock %}'
    )
    laptop.write(
        "train.py",
        """
        import os, time, ddpw_hpc
        c = ddpw_hpc.context()
        print(c.attempt, os.environ["LAB_DEMO"], os.environ["OWN"])
        (c.checkpoint_dir / "step").write_text("7")
        def nap(): time.sleep(0.05)
        while c.attempt == 0: nap()
        (c.output_dir / "done.txt").write_text("done")
        """,
    )
    flags = ["--partition", "auto", "--set", "template=own.sh.j2"]
    assert "export OWN=1" in laptop.ddpw("script", "--target", "cluster", *flags, "train.py").stdout
    plan = laptop.json("plan", "--target", "cluster", "--gpus", "4")
    assert {row["partition"]: row["fits"] for row in plan}["cpu"] is False
    assert len(laptop.json("cluster", "--target", "cluster")) == 4
    assert "largest nodes" in laptop.ddpw("submit", "--gpus", "8", "train.py", code=2).stderr
    assert laptop.jobs() == [] and not any((laptop.lab.path / "home/scratch").glob("jobs/*"))

    job = laptop.submit(*flags, "train.py")
    child = laptop.submit("--after", job, "--", "true")
    eventually(lambda: laptop.ddpw("logs", job).stdout == "0 loaded 1\n")
    assert "in nap" in laptop.ddpw("stack", job).stdout
    assert laptop.json("cancel", job)["cancelled"]
    assert "was to run after" in laptop.wait(child)["message"]
    laptop.ddpw("retry", job)
    assert laptop.ddpw("logs", "-f", job).stdout == "1 loaded 1\n"
    status = laptop.json("status", job)
    assert (status["state"], status["target"]) == ("completed", "cluster") and status["slurm_id"]
    laptop.ddpw("fetch", job, "got")
    laptop.ddpw("fetch", job, "got", "--checkpoints")
    assert {p.name: p.read_text() for p in (laptop.dir / "got").iterdir()} == {
        "done.txt": "done",
        "step": "7",
    }
    far = laptop.lab.path / "home/scratch/jobs" / job
    assert far.exists()
    eventually(lambda: laptop.ddpw("clean", "--older-than", "0", "--yes") and not laptop.jobs())
    assert not far.exists() and not any(far.parent.parent.glob("snapshots/*"))


def test_doctor_names_what_is_missing_there(laptop):
    checks = laptop.configure(cluster={}).json("doctor", "--target", "cluster", code=1)
    results = {check["name"]: check["result"] for check in checks}
    assert results["SSH"] == results["Slurm"] == results["job folder"] == "ok"
    assert results["torch"] == "failed"


def test_a_chatty_tcsh_and_a_slurm_that_only_a_login_shell_finds(laptop):
    lab = laptop.lab.path
    changed = [lab / "etc/passwd.home", lab / "home/.bash_profile"]
    before = [path.read_text() for path in changed]
    hidden = laptop.shared / "bin"
    hidden.mkdir()
    for name in ("sh", "bash"):
        (hidden / name).symlink_to(shutil.which(name))
    try:
        changed[0].write_text(before[0].replace("/home:/bin/bash", "/home:/usr/bin/tcsh"))
        changed[1].write_text(before[1] + "echo Welcome; PATH=/usr/bin\n")
        (lab / "home/.tcshrc").write_text(
            f'echo -n "Quota: 99% {{"\necho oops > /dev/stderr\nsetenv PATH {hidden}\n'
        )
        shown = laptop.configure(cluster={}).ddpw("run", "--", "echo", AWKWARD + "!").stdout
    finally:
        (lab / "home/.tcshrc").unlink()
        for path, text in zip(changed, before, strict=True):
            path.write_text(text)
    assert shown == AWKWARD + "!\n"


def test_another_python_version_takes_names_but_not_bytecode(laptop):
    """The stand-in is the caller, which claims another version for what it compiled."""
    by_name, closure = laptop.configure(cluster={}).python("""
        from ddpw_hpc.control.bundle import project_code
        project_code.python_version = lambda: "3.99"
        def double(x): return 2 * x
        if __name__ == "__main__":
            out(remote(double, platform=P()).run(4))
            failure(remote(lambda: 1, platform=P()).run)
    """)
    assert by_name == 8 and closure["type"] == "UnschedulableError"
    assert "bytecode for Python 3.99" in closure["text"] and len(laptop.jobs()) == 1


def test_env_sync_builds_what_the_projects_jobs_then_use(laptop):
    wheels.wheel(laptop.shared, "tinylib", "2.0")
    laptop.write("requirements.txt", f"--no-index\n--find-links {laptop.shared}\ntinylib==2.0\n")
    laptop.write("job.py", "import sys, tinylib; print(sys.executable)")
    uv = laptop.lab.path / "home/.local/bin/uv"
    uv.parent.mkdir(parents=True, exist_ok=True)
    if not uv.exists():
        uv.symlink_to(Path(sys.executable).with_name("uv"))
    laptop.configure(cluster={})
    python = laptop.ddpw("env", "sync", "cluster").stdout
    assert python.startswith(str(laptop.far_home)) and laptop.ddpw("run", "job.py").stdout == python
    laptop.write("requirements.txt", "otherlib\n")
    assert "ddpw env sync cluster" in laptop.ddpw("run", "--", "true").stderr


def test_a_changed_host_key_is_refused_and_the_job_is_only_out_of_reach(laptop):
    job = laptop.configure(cluster={}).submit("--", "sh", "-c", laptop.hold("a"))
    known = laptop.lab.path / "laptop/.ssh/known_hosts"
    before = known.read_text()
    try:
        known.write_text("login " + known.with_name("id_ed25519.pub").read_text())
        assert "changed" in laptop.ddpw("submit", "--", "true", code=1).stderr.lower()
        assert laptop.json("status", job)["state"] == "unknown" and len(laptop.jobs()) == 1
    finally:
        known.write_text(before)
    laptop.release("a")
    assert laptop.wait(job)["state"] == "completed"
