"""The README, the manual and the examples do what they say."""

import ast
import dataclasses
import re
import shutil

import pytest

import ddpw_hpc

from .laptop import TORCH_PYTHON
from .sandbox import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PROGRAMS = {
    page.name: code
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
}


@pytest.mark.parametrize("page", PROGRAMS)
@pytest.mark.torch
def test_a_pages_program_prints_what_its_comments_say(here, page):
    here.write("example.py", PROGRAMS[page])
    expected = re.findall(r"print\(.*\)  # (.*)", PROGRAMS[page])
    assert expected and here.run("python", "example.py").stdout.splitlines() == expected


@pytest.mark.torch
def test_the_demo_prints_a_falling_loss(anywhere):
    flags = (
        ["--device", "slurm", "--n-gpus-per-node", "0", "--n-nodes", "2"] if anywhere.lab else []
    )
    shown = anywhere.run(
        "python", REPOSITORY / "examples/train_ddp.py", "--epochs", "3", *flags
    ).stdout
    first, _, last = map(float, re.findall(r"epoch \d: loss (\S+)", shown))
    assert last < first * 0.75 and "The loss fell" in shown


@pytest.mark.torch
def test_the_readmes_commands(cluster):
    cluster.write("train.py", "def fit(lr: float, seed: int): return lr * seed")
    (cluster.dir / "examples").symlink_to(REPOSITORY / "examples")
    commands = re.findall(r"^\$ (ddpw .*)", PAGES[0].read_text(), re.M)
    shown = [cluster.run("sh", "-c", command).stdout for command in commands]
    assert (
        "rank 3 of 4" in shown[0]
        and shown[2].count("completed") == 6
        and shown[1].strip() in shown[3]
        and "rank 3 of 4" in shown[5]
    )


@pytest.mark.torch
def test_the_readmes_ways_in_for_existing_programs(cluster):
    shutil.copytree(REPOSITORY / "examples", cluster.dir / "examples")
    commands = re.findall(r"^\| .* \| `(.*examples/.*)` \|$", PAGES[0].read_text(), re.M)
    _, trained, fitted, _ = (cluster.run("sh", "-c", command).stdout for command in commands)
    assert "after 60 steps" in trained and "The weights sum to 4.000." in fitted
    assert "loss" in cluster.json("status", "resume_lightning")["explanation"]
    assert {job["state"] for job in cluster.json("ls")} == {"completed"}


def test_links_lead_somewhere_and_every_public_name_is_described():
    for page in [*PAGES, REPOSITORY / "CONTRIBUTING.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", file.read_text() if anchor else "", re.M)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in ("", *anchors), (page.name, target, anchor)
    manual = "".join(page.read_text() for page in PAGES)
    names = [
        *ddpw_hpc.__all__,
        *ddpw_hpc.keepalive.__all__,
        *(f"gpu.{name}" for name in ddpw_hpc.gpu.__all__),
        *(f"argparser.{name}" for name in ddpw_hpc.argparser.__all__),
        *re.findall(r'(?m)^    "(\w+)",$', (REPOSITORY / "ddpw_hpc/functional.py").read_text()),
        *(field.name for field in dataclasses.fields(ddpw_hpc.Platform)),
    ]
    assert [name for name in names if not re.search(rf"`@?{name}\b", manual)] == []


@pytest.mark.torch
def test_the_quickstart_leads_from_a_laptop_to_a_model(laptop):
    page = (REPOSITORY / "docs/quickstart.md").read_text()
    laptop.write("train.py", re.search(r"```py\n(.*?)```", page, re.S)[1])
    commands = re.findall(r"^\$ (ddpw .*)", page, re.M)
    commands[2] += f" --interpreter {TORCH_PYTHON}"
    shown = "".join(laptop.run("sh", "-c", command).stdout for command in commands)
    assert shown.count("final loss") == 3 and "2/2 completed" in shown and "at step 99" in shown
    assert (laptop.dir / "results/model.pt").exists()


def test_troubleshooting_quotes_messages_that_exist():
    trees = (ast.parse(path.read_text()) for path in REPOSITORY.glob("ddpw_hpc/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = "\n".join(str(node.value) for node in nodes)
    quoted = re.findall(
        r"^\| `(.*?)` \|", (REPOSITORY / "docs/troubleshooting.md").read_text(), re.M
    )
    assert len(quoted) > 20 and [text for text in quoted if text not in texts] == []
