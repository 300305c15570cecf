"""A job sees its project as submitted, lacks nothing of it, and writes where Python would."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from ..sandbox import eventually

GATE = ["--setup", "until [ -e ../go ]; do sleep 0.05; done"]
HERE = "import os, subprocess, sys, time\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
WAIT = "Path('../up').touch()\nwhile not os.path.exists('../on'): time.sleep(0.02)\n"


def git(box, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    return box.run("git", *who, *words).stdout.strip()


def commit(box):
    git(box, "init", "-q")
    git(box, "add", "-A")
    git(box, "commit", "-qm", "work")
    return git(box, "rev-parse", "HEAD")


def queue(box, *words):
    """Submit a job that does nothing until `release`, like one that waits in a queue."""
    if box.lab:
        return box.json("submit", "--set", "slurm_additional_parameters.hold=true", *words)
    return box.json("submit", *GATE, *words)


def release(box, *jobs):
    """Let queued jobs run, and return what each has printed."""
    box.write("../go")
    if box.lab:
        box.run("scontrol", "release", ",".join(job["slurm_id"] for job in jobs))
    return [box.ddpw("logs", "-f", job["id"]).stdout for job in jobs]


def said(box, job):
    return box.json("status", job["id"])


@pytest.mark.parametrize("in_git", [True, False], ids=["git", "plain"])
def test_configuration_is_frozen_whatever_its_folder_is_called(here, in_git):
    names = ["conf/a.yaml", "conf/data/a.yaml", "configs/dataset/a.yaml", "data/a.yaml"]
    names += [
        "local.yaml",
        "conf/site/local.yaml",
        "private/b.toml",
        "prompts/ask.txt",
        "gone.json",
    ]
    here.write(".gitignore", "local.yaml\nprivate/\n")
    here.write("conf/site/.gitkeep")
    for name in names:
        here.write(name, "1")
    here.write("show.py", f"{HERE}print(*[(HERE / name).read_text() for name in {names}])")
    if in_git:
        commit(here)
    job = queue(here, "show.py")
    for name in names:
        here.write(name, "2")
    (here.dir / "gone.json").unlink()
    assert release(here, job) == [" ".join("1" * len(names)) + "\n"]
    assert said(here, job)["changed_files"]["read_as_submitted"] == sorted(names)


def test_named_files_are_read_as_submitted_and_other_changes_are_named(cluster):
    for name in ("a.yaml", "b.yaml", "c.yaml", "same.yaml", "data/table.csv", "../lib/shared.py"):
        cluster.write(name, "'old'")
    cluster.write("pkg/__main__.py", "print('old')")
    cluster.write("run.sh", "python -m pkg; python pkg/__main__.py")
    cluster.write(
        "show.py",
        HERE + "sys.path.append('../lib'); import shared\n"
        "names = [sys.argv[1], sys.argv[2][9:], 'c.yaml', 'same.yaml', 'data/table.csv']\n"
        "print(*[open(name).read() for name in names], sys.argv[3], (HERE / 'new.yaml').exists())",
    )
    commit(cluster)
    cluster.write("data/rows.csv", "'old'")
    ways = [
        ["show.py", "a.yaml", "--config=b.yaml", "same.yaml"],
        ["--", "python", "show.py", "./a.yaml", f"--config={cluster.dir}/b.yaml", "same.yaml"],
        ["--", "cat", "a.yaml"],
        ["--", "python", "-m", "pkg"],
        ["--", "bash", "run.sh"],
    ]
    jobs = [queue(cluster, *words) for words in ways]
    for name in ("a.yaml", "b.yaml", "c.yaml", "data/table.csv", "new.yaml", "../lib/shared.py"):
        cluster.write(name, "'new'")
    cluster.write("pkg/__main__.py", "print('new')")
    shown = "'old' 'old' 'new' 'old' 'new' same.yaml False\n"
    assert release(cluster, *jobs) == [shown, shown, "'old'\n", "old\n", "old\nold\n"]
    for status in (said(cluster, job) for job in jobs[:2]):
        live = [str(cluster.root / "lib/shared.py"), "c.yaml", "data/table.csv"]
        assert status["changed_files"]["read_changed"] == live
        assert f"read in the changed version: {', '.join(live)}." in status["explanation"]


def test_a_named_file_that_is_edited_while_the_task_starts_is_read_as_submitted(here):
    here.write("a.yaml", "old")
    here.write("lazy.py", "print('old')")
    late = "sys.path.insert(0, '.'); import lazy; subprocess.run([sys.executable, 'lazy.py'])\n"
    here.write("show.py", HERE + WAIT + late + "print(Path(sys.argv[1]).read_text())")
    job = here.submit("show.py", "a.yaml")
    here.appear("../up")
    here.write("a.yaml", "new")
    here.write("lazy.py", "print('new')")
    here.write("../on")
    assert sorted(here.ddpw("logs", "-f", job).stdout.split()) == ["old"] * 3


@pytest.mark.slow
def test_git_finds_the_submitted_commit_and_a_clean_tree(here):
    here.write(".gitignore", "data/\n")
    here.write("data/x.npy")
    os.truncate(here.write("tracked.bin"), 11_000_000)
    here.write(
        "tools/ask.py",
        HERE
        + "for words in ('rev-parse HEAD', 'branch --show-current', 'describe --tags --dirty', "
        "'status -s'): subprocess.run(['git', *words.split()], cwd=HERE, check=True)\n"
        "os.system('git log -1 --format=%H; git rev-parse --show-toplevel')\n"
        "root = next(p for p in HERE.resolve().parents if (p / '.git').exists())\n"
        "print(sorted(os.listdir(root)))",
    )
    commit(here)
    git(here, "tag", "v1")
    plain = here.run("python", "tools/ask.py").stdout
    job = queue(here, "tools/ask.py")
    here.write("tools/later.py")
    commit(here)
    git(here, "checkout", "-qb", "other")
    assert release(here, job) == [plain]


def test_secrets_are_there_and_are_never_copied(here):
    secrets = {
        ".env": "TOKEN=hush-1",
        "hf_token.txt": "hush-2",
        "local.yaml": "api_key: hush-3-0123456789",
        "deploy.pem": "hush-4",
        "keys/wandb": "hush-5",
        "env.sh": "export HF_TOKEN=hush-6-0123456789",
    }
    here.write(".gitignore", "\n".join(secrets))
    here.write("show.py", f"{HERE}print(sum(len((HERE / n).read_text()) for n in {[*secrets]}))")
    commit(here)
    for name, text in secrets.items():
        here.write(name, text)
    assert int(here.ddpw("run", "show.py").stdout) == sum(map(len, secrets.values()))
    assert subprocess.run(["grep", "-rl", "hush-", here.home], capture_output=True).stdout == b""


@pytest.mark.slow
def test_native_writes_can_be_found_at_once_and_are_there_for_the_next_attempt(anywhere):
    anywhere.write("notes.txt", "first\n")
    anywhere.write(
        "work.sh",
        """
        cd "$(dirname "$0")"
        mkdir -p logs/deep; echo $DDPW_ATTEMPT >> logs/deep/tries; echo $DDPW_ATTEMPT >> notes.txt
        echo weights > model.tmp; mv model.tmp model.pt; ln -sfn "$PWD/logs" latest
        until [ -e $1 ]; do sleep 0.05; done
        [ $DDPW_ATTEMPT = 1 ]
        """,
    )
    job = anywhere.submit("--set", "retry=1", "--", "bash", "work.sh", anywhere.root / "go")
    anywhere.appear("model.pt", "logs/deep/tries")
    anywhere.write("notes.txt", "first\nmine\n")
    anywhere.write("../go")
    assert anywhere.wait(job)["state"] == "completed"
    anywhere.ddpw("clean", "--older-than", "0", "-y")
    assert sorted(os.listdir(anywhere.dir)) == [
        "latest",
        "logs",
        "model.pt",
        "notes.txt",
        "work.sh",
    ]
    texts = [(anywhere.dir / n).read_text() for n in ("latest/deep/tries", "model.pt", "notes.txt")]
    assert texts == ["0\n1\n", "weights\n", "first\nmine\n0\n1\n"]


NATIVE = """
import glob, shutil, sqlite3
def native(path, text="new"):
    subprocess.run(["sh", "-c", 'printf $1 > "$0.part"; mv "$0.part" "$0"', HERE / path, text])
native("a.pt"); print(os.path.exists("a.pt"), glob.glob("a.*"), open("a.pt").read())
native("old.pt"); native("table.csv"); print(open("old.pt").read(), open("table.csv").read())
native("b.pt"); time.sleep(0.2); os.remove("b.pt"); print((HERE / "b.pt").exists())
native("c.pt"); time.sleep(0.2); os.rename("c.pt", "best.pt"); print(open(HERE / "best.pt").read())
native("d.pt"); os.mkdir(HERE / "out"); os.replace(HERE / "d.pt", HERE / "out/d.pt")
os.system(f"mkdir {HERE}/logs {HERE}/junk"); native("logs/e"); print(os.listdir("logs"))
print("more", file=open("logs/e", "a"), flush=True); shutil.rmtree("junk")
open(file=HERE / "f.txt", mode="w").close(); os.rename(HERE / "f.txt", dst=HERE / "g.txt")
os.rename(src=HERE / "moved.pt", dst=HERE / "h.pt"); print(sorted(os.listdir()))
first, second = sqlite3.connect(HERE / "runs.db"), sqlite3.connect("runs.db")
first.executescript("pragma journal_mode=wal; create table t(x); insert into t values(1)")
print(second.execute("select * from t").fetchall()); os.system("test -L runs.db && echo link")
first.close(); second.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("home", ["", "/dev/shm"], ids=["one file system", "two"])
def test_native_writes_are_the_same_files_under_the_projects_own_paths(here, home):
    def outcome(folder, *command):
        here.dir = here.root / folder
        for name in ("old.pt", "moved.pt", "table.csv"):
            here.write(name, "old")
        here.write("work.py", HERE + NATIVE)
        shown = here.run(*command, "work.py").stdout
        paths = sorted(here.dir.rglob("*"))
        return shown, [(p.name, p.is_symlink(), p.is_file() and p.read_bytes()) for p in paths]

    with tempfile.TemporaryDirectory(dir=home or here.root) as folder:
        here.env["DDPW_HOME"] = folder
        assert outcome("ours", "ddpw", "run") == outcome("plain", "python")
        assert here.json("status", "work")["changed_files"]["not_removed"] == []


@pytest.mark.slow
def test_the_status_names_what_a_shell_removed_only_in_the_view(here):
    for name in ("a.txt", "b.txt", "cache/c.npy", "d.txt", "e.txt"):
        here.write(name, "old")
    shell = "mv a.txt new.txt; rm -r cache; rm d.txt; sleep 0.2; echo > d.txt; touch t; rm t"
    here.write("work.py", f"{HERE}os.chdir(HERE); os.system({shell!r}); os.remove('e.txt')")
    assert "still has them: a.txt, cache." in here.ddpw("run", "work.py").stderr
    assert here.json("status", "work")["changed_files"]["not_removed"] == ["a.txt", "cache"]


@pytest.mark.slow
def test_a_file_that_changed_after_submission_is_not_overwritten_silently(here):
    here.write("kept.txt", "old")
    here.write("same.txt", "old")
    here.write(
        "write.py",
        HERE + WAIT + "for name in ('kept.txt', 'same.txt', 'new.txt') * 2:\n"
        "    (HERE / name).write_text('job')\n"
        "subprocess.run(f'rm -f {HERE}/native.txt; printf job > {HERE}/native.txt', shell=True)",
    )
    job = here.json("submit", "write.py")
    here.appear("../up")
    mine = ["kept.txt", "native.txt", "new.txt"]
    for name in mine:
        here.write(name, f"my {name}")
    here.write("../on")
    status = here.wait(job["id"])
    assert status["changed_files"]["overwritten"] == mine
    for name in mine:
        assert (here.dir / name).read_text() == "job"
        rest = status["explanation"].partition(f"overwrote {name}, which")[2]
        with open(rest.partition("kept as ")[2].partition(".\n")[0]) as kept:
            assert kept.read() == f"my {name}"


@pytest.mark.slow
def test_a_job_reads_what_the_job_before_it_wrote(anywhere):
    for name in ("stats.json", "table.csv", "conf.yaml"):
        anywhere.write(name, "old")
    anywhere.write(
        "first.py",
        HERE + WAIT + "(HERE / 'stats.json').write_text('new'); (HERE / 'made').mkdir()\n"
        "(HERE / 'made/a.yaml').write_text('new'); os.system('printf new > table.csv')",
    )
    names = ["stats.json", "table.csv", "made/a.yaml", "conf.yaml"]
    anywhere.write("second.py", f"{HERE}print(*[(HERE / name).read_text() for name in {names}])")
    second = anywhere.submit("--after", anywhere.submit("first.py"), "second.py")
    anywhere.write("conf.yaml", "new")
    anywhere.write("../on")
    assert anywhere.ddpw("logs", "-f", second).stdout == "new new new old\n"


@pytest.mark.slow
def test_trials_and_a_jobs_own_jobs_write_to_the_project(here):
    here.write("table.csv", "")
    here.write("add.py", HERE + "print(sys.argv[1], file=open(HERE / 'table.csv', 'a'))")
    here.write("add.sh", 'echo $1 > "$(dirname "$0")/trial-$1"')
    here.ddpw("sweep", "--parallelism", "2", "--grid", "i=1,2,3", "add.py", "{i}")
    here.ddpw("sweep", "--parallelism", "2", "--grid", "i=1,2", "--", "sh", "add.sh", "{i}")
    assert sorted((here.dir / "table.csv").read_text().split()) == ["1", "2", "3"]
    assert [path.is_symlink() for path in here.dir.glob("trial-*")] == [False, False]
    here.write("value.yaml", "old")
    here.script("""
        def inner():
            Path(__file__).with_name("inner.txt").touch()
            return Path(__file__).with_name("value.yaml").read_text()
        def outer():
            until("../on")
            return remote(inner).run()
        if __name__ == "__main__":
            job = remote(outer).submit()
            Path("value.yaml").write_text("new")
            Path("../on").touch()
            print(job.result())
    """)
    assert here.run("python", "main.py").stdout == "old\n"
    eventually((here.dir / "inner.txt").exists)


@pytest.mark.slow
def test_a_package_from_another_checkout_is_pointed_out(here):
    for checkout in (".", "../first"):
        here.write(f"{checkout}/src/pkg/__init__.py")
        here.write(f"{checkout}/src/pkg/__main__.py", f"print({checkout!r})")
    commit(here)
    for words in (["-m", "pkg"], ["--", "python", "-m", "pkg"]):
        done = here.ddpw("run", *words, env={"PYTHONPATH": str(here.root / "first/src")})
        assert done.stdout == "../first\n"
        assert f"from {here.root}/first/src/pkg, and not from {here.dir}/src/pkg" in done.stderr


@pytest.mark.slow
def test_a_retry_runs_the_submitted_code_after_a_purge_of_its_view(here):
    here.write("tools/lib.py", "print('old')")
    here.write("count.txt", "")
    here.write(
        "task.py",
        HERE
        + "import tools.lib\nprint('.', end='', file=open(HERE / 'count.txt', 'a'), flush=True)\n"
        "print((HERE / 'count.txt').read_text()); exit(1)",
    )
    job = here.wait(here.submit("task.py"))
    here.write("tools/lib.py", "print('new')")
    record = json.loads((path := Path(job["folder"], "view.json")).read_text())
    path.write_text(
        json.dumps(record | {key: record[key] - 90000 for key in ("began", "submitted")})
    )
    view = here.home / "views" / job["id"]
    for dots, purged in (("..", Path(f"{view}{here.dir}/tools")), ("...", view)):
        shutil.rmtree(purged)
        here.ddpw("retry", job["id"])
        assert here.ddpw("logs", "-f", job["id"]).stdout == f"old\n{dots}\n"


def test_a_linked_work_tree_with_a_submodule(here):
    here.write("../library/part.yaml", "old")
    top, here.dir = here.dir, here.root / "library"
    commit(here)
    here.dir = top
    ask = "subprocess.run(['git', 'describe', '--always', '--dirty'], cwd=HERE / where, check=True)"
    here.write(
        "show.py",
        f"{HERE}for where in ('.', 'sub'): {ask}\nprint((HERE / 'sub/part.yaml').read_text())",
    )
    commit(here)
    git(here, "worktree", "add", "-qb", "side", "../side")
    here.dir = here.root / "side"
    git(
        here,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        str(here.root / "library"),
        "sub",
    )
    commit(here)
    plain = here.run("python", "show.py").stdout
    job = queue(here, "show.py")
    here.write("sub/part.yaml", "new")
    (shown,) = release(here, job)
    assert shown == plain and "dirty" not in plain
