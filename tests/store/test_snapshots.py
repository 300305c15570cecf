"""A job runs its code as it was at submission, without copying data."""

import os
import re
from pathlib import Path

import pytest

WHERE = "import os; print(os.path.dirname(__file__))"


def listed(box, *words, **options):
    """What `ddpw script --files` says of each path: its fate, and the reason."""
    lines = box.ddpw("script", "--files", *words, **options).stdout.splitlines()[1:]
    return {path: (fate, why) for path, fate, why in (re.split(" {2,}", s.strip()) for s in lines)}


def stored(box):
    return sorted(box.home.glob("snapshots/*"), key=lambda path: path.stat().st_mtime)


def view_of(box, script="where.py", *flags, **options):
    return Path(box.ddpw("run", *flags, script, **options).stdout.strip())


def contents(folder):
    """Links are marked with an @."""
    paths = (p for p in folder.rglob("*") if p.is_symlink() or p.is_file())
    names = {str(p.relative_to(folder)) + "@" * p.is_symlink() for p in paths}
    return {name for name in names if ".ddpw-listing" not in name and "__pycache__" not in name}


@pytest.mark.slow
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


def test_what_is_frozen_and_what_is_linked(here):
    here.run("git", "init", "-q")
    here.write(".gitignore", ".env\n*.log\ncache/\n*.so\n")
    here.write(".ddpwignore", "notes.txt\nbulk/\n")
    copied = {"scripts/where.py", "config.yaml", "pkg/data/__init__.py", "pkg/data/vocabulary.txt"}
    for name in {
        *copied,
        ".env",
        "run.log",
        "notes.txt",
        "cache/x.pt",
        "bulk/x",
        "data/x",
        "pkg/fast.so",
        "venv/pyvenv.cfg",
        "weights.bin",
    }:
        here.write(name, WHERE)
    os.truncate(here.dir / "weights.bin", 11_000_000)
    (here.dir / "alias.yaml").symlink_to(here.dir / "config.yaml")
    snapshot = view_of(here, "scripts/where.py").parent
    linked = {"cache@", "bulk@", "data@", "pkg/fast.so@", "venv@", "weights.bin@", "alias.yaml@"}
    linked |= {".env@", ".git@", "run.log@", "notes.txt@"}
    assert contents(snapshot) == {*copied, *linked, ".gitignore", ".ddpwignore"}
    assert (snapshot / "data").resolve() == here.dir / "data"
    assert (snapshot / "alias.yaml").resolve() == snapshot / "config.yaml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_saved_on_windows(here, encoding):
    (here.dir / ".ddpwignore").write_bytes("a.txt\r\n\r\nb.txt  \r\n".encode(encoding))
    for name in ("where.py", "a.txt", "b.txt"):
        here.write(name, WHERE)
    assert contents(view_of(here)) == {"where.py", ".ddpwignore", "a.txt@", "b.txt@"}


@pytest.mark.slow
def test_folders_are_judged_by_what_they_hold_and_the_reason_is_shown(here):
    here.write(".gitignore", "vendor/\nmine/\n*.local\ndata/*\n")
    tracked = ["data/labels.csv", "logs/.gitkeep", "big/README.md"]
    for name in ("where.py", *tracked):
        here.write(name)
    here.run("git", "init", "-q")
    here.run("git", "add", "-f", ".")
    many = [
        f"{top}/{n}{end}" for top, end in (("big", ".jpg"), ("vendor", ".py")) for n in range(1100)
    ]
    runs = ["outputs/1/.hydra/config.yaml", "outputs/1/main.log", "best/config.json", "best/m.pt"]
    others = ["data/train/1.txt", "mine/a.yaml", "site.local", "deps/x-1.dist-info/a", "deps/x.py"]
    for name in (*many, *runs, *others, "slurm-1.out", ".env", "new/tool.py"):
        here.write(name)
    assert listed(here, "where.py") == {
        ".env": ("linked", "looks like a secret"),
        ".gitignore": ("frozen", "tracked"),
        "best/": ("linked", "holds results"),
        "big/": ("linked", "holds data"),
        "data/labels.csv": ("frozen", "tracked"),
        "data/train/": ("linked", "holds data"),
        "deps/": ("linked", "holds installed libraries"),
        "logs/": ("linked", "holds no code"),
        "mine/a.yaml": ("frozen", "ignored, but small"),
        "new/tool.py": ("frozen", "small"),
        "outputs/": ("linked", "holds results"),
        "site.local": ("frozen", "ignored, but small"),
        "slurm-1.out": ("linked", "data or a result"),
        "vendor/": ("linked", "ignored, and large"),
        "where.py": ("frozen", "run or imported"),
    }
    here.write("ddpw.toml", '[targets.far]\nkind = "host"\nhost = "far.invalid"')
    far = listed(here, "--target", "far", "--set", "include=data/train", "where.py")
    sent = {path for path, (fate, _) in far.items() if fate == "frozen" and "big/" not in path}
    assert sent == {
        *(".gitignore", "ddpw.toml", "where.py", "new/tool.py", "slurm-1.out", *runs[2:]),
        *("data/labels.csv", "data/train/1.txt"),
    }
    assert far["site.local"] == ("left out", "ignored") and here.jobs() == []
    refusal = here.ddpw("run", "--set", "include=../nothing", "where.py", code=2).stderr
    assert "'../nothing', which matches nothing inside the project" in refusal


def test_an_ignored_script_is_frozen_all_the_same(here):
    here.run("git", "init", "-q")
    here.write(".gitignore", "scratch/\n")
    here.write("scratch/where.py", WHERE)
    here.write("scratch/big.csv")
    assert contents(view_of(here, "scratch/where.py")) == {"where.py", "big.csv@"}


@pytest.mark.slow
def test_an_unchanged_tree_or_file_is_stored_once(here):
    here.write("where.py", WHERE)
    here.write("other.txt", "one")
    view_of(here), view_of(here)
    (first,) = stored(here)
    here.write("other.txt", "two")
    view_of(here)
    second = stored(here)[1]
    assert (first / "other.txt").read_text() == "one"
    assert (second / "where.py").samefile(first / "where.py")


def test_a_snapshot_that_was_changed_is_mended(here):
    here.write("value.txt", "original")
    here.write("show.py", "print(open(__file__.replace('show.py', 'value.txt')).read())")
    here.ddpw("run", "show.py")
    (stored(here)[0] / "value.txt").chmod(0o644)
    (stored(here)[0] / "value.txt").write_text("changed")
    assert here.ddpw("run", "show.py").stdout == "original\n"


def test_a_script_in_the_home_folder_does_not_copy_the_home(here):
    here.run("git", "init", "-q")
    here.write("where.py", f"import lib.tools\n{WHERE}")
    for name in ("lib/tools.py", "Documents/thesis.py", "photo.jpg", ".ssh/id_ed25519"):
        here.write(name)
    snapshot = view_of(here, env={"HOME": str(here.dir)})
    assert contents(snapshot) == {
        "where.py",
        "lib/tools.py",
        "Documents@",
        "photo.jpg@",
        ".git@",
        ".ssh@",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("count", "size"), [(51, 10_000_000), (50_001, 0)], ids=["bytes", "files"])
def test_past_the_limits_data_is_linked_and_code_is_refused(here, count, size):
    here.write("where.py", WHERE)
    os.truncate(first := here.write("made/0.py"), size)
    for number in range(1, count):
        os.link(first, first.with_name(f"{number}.py"))
    said = here.ddpw("run", "where.py", code=2).stderr
    assert f"made/  {count * size // 10**6} MB, {count:,} files" in said and ".ddpwignore" in said
    assert here.jobs() == [] and not (here.home / "snapshots").exists()
    for path in list(first.parent.iterdir()):
        path.rename(path.with_suffix(".txt"))
    here.write("made/about.yaml")
    if size:
        here.run("git", "init", "-q")
        here.run("git", "add", "--intent-to-add", ".")
    assert contents(view_of(here)) - {".git@"} == {"where.py", "made@"}


@pytest.mark.parametrize("style", ["path file", "import hook"])
@pytest.mark.slow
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
    assert [file.startswith(str(here.home / "views")) for file in files] == [True, True]


def test_source_false_runs_in_place(here):
    here.write("where.py", WHERE)
    assert view_of(here, "where.py", "--source", "false") == here.dir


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
