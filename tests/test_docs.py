"""The README, the manual and the examples do what they say."""

import dataclasses
import re

import pytest

import ddpw_hpc

from .sandbox import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PROGRAMS = {
    page.name: code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_program_prints_what_its_comments_say(here, page):
    here.write("example.py", PROGRAMS[page])
    expected = re.findall(r"print\(.*\)  # (.*)", PROGRAMS[page])
    assert expected and here.run("python", "example.py").stdout.splitlines() == expected


def test_the_demo_prints_a_falling_loss(anywhere):
    flags = (
        ["--device", "slurm", "--n-gpus-per-node", "0", "--n-nodes", "2"] if anywhere.lab else []
    )
    shown = anywhere.run(
        "python", REPOSITORY / "examples/train_ddp.py", "--epochs", "3", *flags
    ).stdout
    first, _, last = map(float, re.findall(r"epoch \d: loss (\S+)", shown))
    assert last < first * 0.75 and "The loss fell" in shown


def test_the_readmes_commands(cluster):
    cluster.write("train.py", "def fit(lr: float, seed: int): return lr * seed")
    (cluster.dir / "examples").symlink_to(REPOSITORY / "examples")
    commands = re.findall(r"^\$ (ddpw .*)", PAGES[0].read_text(), re.M)
    shown = [cluster.run("sh", "-c", command).stdout for command in commands]
    assert (
        "rank 3 of 4" in shown[0]
        and shown[2].count("completed") == 6
        and shown[1].strip() in shown[3]
    )


def test_links_lead_somewhere_and_every_public_name_is_described():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    manual = "".join(page.read_text() for page in PAGES)
    names = [*ddpw_hpc.__all__, *(field.name for field in dataclasses.fields(ddpw_hpc.Platform))]
    assert [name for name in names if not re.search(rf"`@?{name}\b", manual)] == []
