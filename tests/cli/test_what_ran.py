"""A job records what it ran, and `ddpw diff` shows that without secrets."""

import importlib.metadata
import platform
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddpw_hpc.machine import redaction

TOKEN = "hf_" + "a1B2" * 8
ODD = 'a "b" é.py'


def git(sandbox, *words, **options):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    return sandbox.run("git", *identity, *words, **options).stdout.strip()


def commit(sandbox):
    git(sandbox, "init", "-qb", "main")
    git(sandbox, "add", "-A")
    git(sandbox, "commit", "-qm", "work")
    return git(sandbox, "rev-parse", "HEAD")


def applied(sandbox, base, patch):
    """A fresh checkout of `base`, with the patch applied."""
    clone = sandbox.root / "clone"
    shutil.rmtree(clone, ignore_errors=True)
    git(sandbox, "clone", "-q", ".", clone)
    git(sandbox, "checkout", "-q", base, cwd=clone)
    git(sandbox, "apply", input=patch, cwd=clone)
    return clone


@pytest.mark.slow
def test_the_diff_applies_after_later_work_and_holds_no_secret(here):
    files = {
        "train.py": "lr = 1\n",
        "old.py": "x = 1\n",
        "run.sh": "true\n",
        ".env": "KEY=committed-value\n",
        "was.txt": "plain words of mine\n",
        ".gitignore": "local.yaml\n",
    }
    for name, text in files.items():
        here.write(name, text)
    base = commit(here)
    edits = {"train.py": "lr = 2\npad_token = '<pad>'", ODD: "new = 1\n", "pkg/__init__.py": ""}
    hidden = {
        ".env": "KEY=edited-value\n",
        "local.yaml": "word: ignored-value\n",
        "was.txt": "nothing\n",
        "now.txt": "plain words of mine\n",
        "hub.py": f"login('{TOKEN}')\n",
    }
    for name, text in (edits | hidden).items():
        here.write(name, text)
    (here.dir / "old.py").unlink()
    (here.dir / "run.sh").chmod(0o755)
    flags = ["--env", "HF_TOKEN=flag-value", "--set", "secrets.MINE=env://MINE"]
    words = ["train.py", "--api-key", "argument-value", "--max-tokens", "5"]
    job = here.ddpw("submit", *flags, *words, env={"MINE": "plain words of mine"}).stdout.strip()
    here.ddpw("wait", job)

    git(here, "checkout", "-qb", "other")
    here.write("train.py", "lr = 3\n")
    here.write(".gitignore", "")
    commit(here)
    shown, status = here.ddpw("diff", job), here.ddpw("status", "--json", job).stdout
    clone = applied(here, base, shown.stdout)
    assert {name: (clone / name).read_text() for name in edits} == edits
    assert not (clone / "old.py").exists() and (clone / "run.sh").stat().st_mode & 0o100
    assert (clone / "hub.py").read_text() == "login('***')\n"
    assert all(f"{name} differs" in shown.stderr for name in (".env", "was.txt", "now.txt"))

    here.write("local.yaml", "word: other-value\n")
    second = here.submit("--mem", "1G", "train.py", "--max-tokens", "6")
    both = here.ddpw("diff", job, second)
    assert "+lr = 3" in both.stdout and "mem_per_node: unset -> 1" in both.stdout
    assert "--max-tokens 6" in both.stdout and 'branch: "main" -> "other"' in both.stdout
    assert "local.yaml differs" in both.stderr
    origin = (here.home / "jobs" / job / "origin.json").read_text()
    for text in (shown.stdout, shown.stderr, status, both.stdout, both.stderr, origin):
        assert "-value" not in text and "words of mine" not in text and TOKEN not in text

    found = here.json("status", job)
    ran = found["ran"]
    assert (ran["commit"], ran["branch"]) == (base, "main") and "old.py" in ran["uncommitted"]
    assert ran["command_line"][:2] == ["ddpw", "submit"] and "HF_TOKEN=***" in ran["command_line"]
    assert ran["software"]["python"] == platform.python_version()
    assert ran["software"]["libraries"]["pytest"] == importlib.metadata.version("pytest")
    assert f"commit {base[:12]} on main, with uncommitted changes" in found["explanation"]


@pytest.mark.slow
def test_jobs_without_a_snapshot_record_their_commit_and_changes(here):
    here.write("model.py", "size = 1\n")
    base = commit(here)
    here.write("model.py", "size = 2\n")
    here.write("extra.py", "more = 1\n")
    ids = here.python("""
        import model, extra
        def fit(lr, api_key=None): return model.size + extra.more
        if __name__ == "__main__":
            out(Wrapper(P(ipc_groups=None)).start(lambda *ranks: None, ()).id)
            for lr in (1, 2):
                job = remote(P(source=False))(fit).submit(lr, api_key=f"value-{lr}")
                job.wait(), out(job.id)
    """)
    here.write("model.py", "size = 3\n")
    for job in ids[:2]:
        clone = applied(here, base, here.ddpw("diff", job).stdout)
        assert (clone / "model.py").read_text() == "size = 2\n" and (clone / "extra.py").exists()
        ran = here.json("status", job)["ran"]
        assert (ran["commit"], ran["command_line"]) == (base, ["python", "main.py"])
        assert "pytest" in ran["software"]["libraries"]
    found = here.json("diff", *ids[1:])
    assert found["arguments"] == {"argument.lr": [1, 2]}
    assert ran["arguments"] == {"lr": 1, "api_key": "***"}
    assert found["text"] == found["note"] == ""


@pytest.mark.slow
def test_the_patch_of_a_source_folder_applies_at_the_top_of_its_repository(here):
    here.write("app/train.py", "lr = 1\n")
    here.write(".gitignore", "local.txt\n")
    base = commit(here)
    for name in ("app/train.py", "app/new.py", "app/local.txt"):
        here.write(name, "lr = 2\n")
    job = here.submit("--source", "app", "train.py")
    clone = applied(here, base, here.ddpw("diff", job).stdout)
    assert {path.name: path.read_text() for path in (clone / "app").iterdir()} == dict.fromkeys(
        ("train.py", "new.py"), "lr = 2\n"
    )
    git(here, "commit", "-qam", "rewritten", "--amend")
    git(here, "reflog", "expire", "--expire=now", "--all")
    git(here, "gc", "-q", "--prune=now")
    assert "history rewritten" in here.ddpw("diff", job, code=2).stderr


@pytest.mark.slow
def test_the_libraries_are_those_of_the_tasks_python_and_a_missing_commit_is_explained(here):
    here.run(sys.executable, "-m", "venv", "--without-pip", here.root / "venv")
    (next(here.root.glob("venv/lib/*/site-packages")) / "Only_Here-1.2+cu9.dist-info").mkdir()
    python = here.root / "venv/bin/python"
    here.write("train.py", "x = 1\n")
    first = here.submit("--set", f"interpreter={python}", "train.py")
    assert "is not in a git repository" in here.ddpw("diff", first, code=2).stderr
    git(here, "init", "-q")
    here.write("train.py", "x = 2\n")
    second = here.submit("--", python, "train.py")
    assert "had no commit yet" in here.ddpw("diff", second, code=2).stderr
    for job in (first, second):
        assert here.wait(job)["ran"]["software"]["libraries"] == {"only-here": "1.2+cu9"}
    assert "-x = 1\n+x = 2\n" in here.ddpw("diff", first, second).stdout


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(["HF_TOKEN", "WANDB_API_KEY", "db.password", "client-secret", "MY_KEY"]),
    st.text("abcXYZ019+/_.", min_size=8, max_size=30).map("q7".__add__),
)
def test_a_named_secret_is_hidden_in_every_spelling(name, value):
    lines = [
        ["--env", f"{name}={value}"],
        [f"--env={name}={value}"],
        ["--set", f"env.{name}={value}"],
        ["--set", f'env={{"{name}": "{value}"}}'],
        ["--setup", f"export {name}='{value}'; true"],
        ["--token", value],
        ["sh", "-c", f"login --token {value}"],
        [f"https://me:{value}@example.org"],
    ]
    assert [words for words in lines if value in " ".join(redaction.in_words(words))] == []
    plain = ["--max-tokens", value, f"tokenizer={value}", "--pad-token", value, f"sort_key={value}"]
    assert redaction.in_words(plain) == plain
