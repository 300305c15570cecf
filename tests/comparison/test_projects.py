"""A project prints the same and leaves the same files under ddpw as it does when run plainly."""

import os
import random

import pytest

from .projects import PROJECTS, Project


def lay_out(box, top, project, in_git):
    for name, text in project.files.items():
        box.write(f"{top}/{name}", text)
    if in_git:
        box.write(f"{top}/.gitignore", "\n".join(["__pycache__", *project.ignored]))
        commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm first"
        box.run("sh", "-ec", commit, cwd=box.dir / top)
    for name, text in project.ignored.items():
        box.write(f"{top}/{name}", text)


def files_in(top):
    found = {}
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            if os.path.islink(path):
                content = os.readlink(path).replace(str(top), "")
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    content = file.read(), os.access(path, os.X_OK)
            else:
                content = None
            found[os.path.relpath(path, top)] = content
    return found


def compare(box, project, in_git):
    for way in ("plain", "ours"):
        lay_out(box, f"{way}/repo", project, in_git)
    for words in project.commands:
        plain = words[1:] if words[0] == "--" else ["python", *words]
        printed = {}
        for way, line in (
            ("plain", plain),
            ("ours", ["ddpw", "run", "--target", box.target, *words]),
        ):
            top = box.dir / way / "repo"
            env = {"PYTHONPATH": str(top / project.python_path)} if project.python_path else {}
            printed[way] = box.run(*line, cwd=top / project.start, env=env).stdout
        assert printed["ours"].splitlines() == printed["plain"].splitlines() != [], words
        assert files_in(box.dir / "ours") == files_in(box.dir / "plain"), words


@pytest.mark.parametrize("name", PROJECTS)
def test_a_work_tree_on_slurm(cluster, name):
    compare(cluster, PROJECTS[name], in_git=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["src package", "hydra template", "loose scripts"])
def test_a_folder_outside_git_on_this_machine(here, name):
    compare(here, PROJECTS[name], in_git=False)


NAMES = ["a.txt", "b.yaml", "c.pt", "conf", "conf/a.yaml", "conf/deep", "conf/deep/b.txt", "data"]
NAMES += ["data/x.npy", "new", "new/c.txt", "../beside", "../beside/d.txt", "conf/../a.txt"]
STEPS = [
    "A.write_text('N')",
    "A.read_text()",
    "print('N', file=open(A, 'a'), flush=True)",
    "open(A, 'x').close()",
    "A.touch()",
    "A.mkdir()",
    "os.makedirs(A, exist_ok=True)",
    "A.unlink()",
    "A.rmdir()",
    "shutil.rmtree(A)",
    "os.replace(A, B)",
    "shutil.copy(A, B) and None",
    "shutil.move(A, B) and None",
    "shutil.copytree(A, B, dirs_exist_ok=True) and None",
    "(A.exists(), A.is_dir(), A.is_file(), A.is_symlink())",
    "sorted(os.listdir(A))",
    "sorted(os.path.relpath(p, A) for p in A.rglob('*'))",
    "subprocess.run(['cat', A], capture_output=True).stdout",
]


def test_random_file_operations_through_the_scripts_own_location(here):
    draw = random.Random(16)

    def step(number):
        text = draw.choice(STEPS).replace("N'", f"{number}'")
        first, second = (
            f"({draw.choice(['HERE', 'HERE', 'Path()'])} / {n!r})" for n in draw.sample(NAMES, 2)
        )
        return f"show({number}, lambda A={first}, B={second}: {text})"

    program = [
        "import os, shutil, subprocess\nfrom pathlib import Path\nHERE = Path(__file__).parent",
        "def show(number, step):\n    try: print(number, step())",
        "    except OSError as error: print(number, type(error).__name__)",
    ]
    files = dict.fromkeys(["a.txt", "b.yaml", "c.pt", "conf/a.yaml", "conf/deep/b.txt"], "first")
    files |= {"data/x.npy": "", "../beside/d.txt": ""}
    for round_ in range(3):
        here.dir = here.root / str(round_)
        text = "\n".join([*program, *map(step, range(80))])
        compare(here, Project(files | {"main.py": text}, [["main.py"]]), in_git=False)
