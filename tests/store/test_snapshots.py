"""A job runs its code as it was at submission, without copying data."""

import os
from pathlib import Path

import pytest

WHERE = "import os; print(os.path.dirname(__file__))"


def snapshot_of(box, script="where.py", *flags, **options):
    return Path(box.ddpw("run", *flags, script, **options).stdout.strip())


def contents(folder):
    """Links are marked with an @."""
    paths = (p for p in folder.rglob("*") if p.is_symlink() or p.is_file())
    names = {str(p.relative_to(folder)) + "@" * p.is_symlink() for p in paths}
    return {name for name in names if ".ddpw-listing" not in name and "__pycache__" not in name}


def test_a_queued_job_runs_the_code_as_it_was(anywhere):
    anywhere.write("helper.py", "VALUE = 'old'")
    anywhere.write(
        "train.py", "import helper; print('old', helper.VALUE, open('input.txt').read())"
    )
    anywhere.write("tool.sh", "echo old")
    gate = ["--setup", "until [ -e go ]; do sleep 0.1; done"]
    jobs = [anywhere.submit(*gate, *words) for words in (["train.py"], ["--", "bash", "tool.sh"])]
    for name in ("helper.py", "train.py", "tool.sh"):
        anywhere.write(name, "exit(9)")
    anywhere.write("input.txt", "from the working directory")
    anywhere.write("go")
    logs = [anywhere.ddpw("logs", "-f", job).stdout for job in jobs]
    assert logs == ["old old from the working directory\n", "old\n"]


def test_what_is_copied_linked_and_left_out(here):
    here.run("git", "init", "-q")
    here.write(".gitignore", ".env\n*.log\ncache/\n*.so\n")
    here.write(".ddpwignore", "notes.txt\nbulk/\n")
    copied = {"scripts/where.py", "config.yaml", "pkg/data/__init__.py", "pkg/data/vocabulary.txt"}
    for name in {
        *copied,
        ".env",
        "run.log",
        "notes.txt",
        "cache/x",
        "bulk/x",
        "data/x",
        "pkg/fast.so",
        "venv/pyvenv.cfg",
        "weights.bin",
    }:
        here.write(name, WHERE)
    os.truncate(here.dir / "weights.bin", 11_000_000)
    (here.dir / "alias.yaml").symlink_to(here.dir / "config.yaml")
    snapshot = snapshot_of(here, "scripts/where.py").parent
    linked = {"cache@", "bulk@", "data@", "pkg/fast.so@", "venv@", "weights.bin@", "alias.yaml@"}
    assert contents(snapshot) == {*copied, *linked, ".gitignore", ".ddpwignore"}
    assert (snapshot / "data").resolve() == here.dir / "data"
    assert (snapshot / "alias.yaml").resolve() == snapshot / "config.yaml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_saved_on_windows(here, encoding):
    (here.dir / ".ddpwignore").write_bytes("a.txt\r\n\r\nb.txt  \r\n".encode(encoding))
    for name in ("where.py", "a.txt", "b.txt"):
        here.write(name, WHERE)
    assert contents(snapshot_of(here)) == {"where.py", ".ddpwignore"}


def test_a_dotenv_file_is_never_copied_and_is_linked_for_code_that_reads_it(here):
    here.write(".env", "TOKEN=x")
    here.write("where.py", WHERE)
    assert contents(snapshot_of(here)) == {"where.py"}
    here.write("where.py", f"{WHERE}\nif False: import dotenv")
    assert contents(snapshot_of(here)) == {"where.py", ".env@"}


def test_an_ignored_script_is_frozen_all_the_same(here):
    here.run("git", "init", "-q")
    here.write(".gitignore", "scratch/\n")
    here.write("scratch/where.py", WHERE)
    here.write("scratch/big.csv")
    assert contents(snapshot_of(here, "scratch/where.py")) == {"where.py", "big.csv@"}


def test_an_unchanged_tree_or_file_is_stored_once(here):
    here.write("where.py", WHERE)
    here.write("other.txt", "one")
    first = snapshot_of(here)
    assert snapshot_of(here) == first
    here.write("other.txt", "two")
    second = snapshot_of(here)
    assert (first / "other.txt").read_text() == "one"
    assert second != first and (second / "where.py").samefile(first / "where.py")


def test_a_snapshot_that_a_job_changed_is_mended(here):
    here.write("value.txt", "original")
    source = (
        "import pathlib; f = pathlib.Path(__file__).with_name('value.txt'); print(f.read_text())\n"
    )
    here.write("edit.py", source + "f.chmod(0o644); f.write_text('changed')")
    assert [here.ddpw("run", "edit.py").stdout for _ in range(2)] == ["original\n"] * 2


def test_a_script_in_the_home_folder_does_not_copy_the_home(here):
    here.run("git", "init", "-q")
    here.write("where.py", f"import lib.tools\n{WHERE}")
    for name in ("lib/tools.py", "Documents/thesis.py", "photo.jpg", ".ssh/id_ed25519"):
        here.write(name)
    snapshot = snapshot_of(here, env={"HOME": str(here.dir)})
    assert contents(snapshot) == {"where.py", "lib/tools.py", "Documents@", "photo.jpg@"}


@pytest.mark.parametrize(("count", "size"), [(51, 10_000_000), (50_001, 0)], ids=["bytes", "files"])
def test_a_tree_past_the_limits_is_refused(here, count, size):
    here.write("where.py", WHERE)
    first = here.write("images/0")
    os.truncate(first, size)
    for number in range(1, count):
        os.link(first, first.with_name(str(number)))
    said = here.ddpw("run", "where.py", code=2).stderr
    assert f"images/  {count * size // 10**6} MB, {count:,} files" in said and ".ddpwignore" in said
    assert here.jobs() == [] and not (here.home / "snapshots").exists()


@pytest.mark.parametrize("style", ["path file", "import hook"])
def test_an_editable_install_resolves_to_the_snapshot(here, style):
    here.run("git", "init", "-q")
    here.write("src/mylib/__init__.py")
    venv = here.root / "venv"
    here.run("python", "-m", "venv", "--without-pip", venv)
    if style == "path file":
        (next(venv.glob("lib/*/site-packages")) / "mylib.pth").write_text(str(here.dir / "src"))
    else:  # setuptools uses one for a layout that a path cannot express.
        here.write(
            "setup.py",
            "import setuptools\nsetuptools.setup(name='mylib', packages=['mylib'], "
            "package_dir={'mylib': 'src/mylib'})",
        )
        here.run("pip", "--python", venv / "bin/python", "install", "-q", "-e", ".")
        assert list(venv.glob("lib/*/site-packages/__editable__*finder.py"))
    here.write(
        "scripts/use.py",
        """
        import subprocess, sys, mylib
        print(mylib.__file__)
        subprocess.run([sys.executable, "-c", "import mylib; print(mylib.__file__)"])
        """,
    )
    files = here.ddpw(
        "run", "--set", f"interpreter={venv}/bin/python", "scripts/use.py"
    ).stdout.split()
    assert [file.startswith(str(here.home / "snapshots")) for file in files] == [True, True]


def test_source_false_runs_in_place(here):
    here.write("where.py", WHERE)
    assert snapshot_of(here, "where.py", "--source", "false") == here.dir


def test_a_source_folder_is_the_jobs_own_and_new_files_are_outputs(anywhere):
    anywhere.write("app/scene.txt", "scene")
    anywhere.write(
        "app/render.sh",
        "#!/bin/sh\nmkdir frames; cp -p scene.txt frames/1.txt; echo ! >>scene.txt",
        executable=True,
    )
    for _ in range(2):
        status = anywhere.wait(anywhere.submit("--source", "app", "--", "./render.sh"))
        outputs = Path(status["output_dir"])
        assert contents(outputs) == {"frames/1.txt", "scene.txt"}
        assert (outputs / "scene.txt").read_text() == "scene!\n"
    assert contents(anywhere.dir / "app") == {"scene.txt", "render.sh"}
