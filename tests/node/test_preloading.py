"""Hugging Face's libraries are loaded once for all ranks, where that changes nothing."""

import re

import pytest

from ..sandbox import REPOSITORY

pytestmark = pytest.mark.torch

WAS_LOADED = "import sys; print('loaded', 'transformers.trainer' in sys.modules.keys())\n"


def test_a_trainer_script_gives_torchruns_result_from_preloaded_libraries(here):
    example = (REPOSITORY / "examples/train_hugging_face.py").read_text()
    weights = "print('weights', sum(p.double().sum().item() for p in model.parameters()))"
    here.write("train.py", WAS_LOADED + example.replace("max_steps=60", "max_steps=3") + weights)
    here.env["OMP_NUM_THREADS"] = "1"
    theirs = here.run("torchrun", "--standalone", "--nproc-per-node=2", "train.py").stdout
    ours = here.ddpw("run", "--procs", "2", "train.py").stdout
    assert ours.count("loaded True") == theirs.count("loaded False") == 2
    (result,) = set(re.findall(r"weights (-?[\d.]+)", theirs))
    assert re.findall(r"weights (-?[\d.]+)", ours) == [result] * 2


@pytest.mark.parametrize(
    "preparation",
    ["import os; os.environ['HF_HOME'] = 'own'", "sys.path.insert(0, 'vendored')"],
    ids=["variable", "path"],
)
def test_a_script_that_prepares_the_import_makes_it_itself(here, preparation):
    here.write(
        "train.py", f"{WAS_LOADED}{preparation}\nif not sys: from transformers import Trainer"
    )
    assert here.ddpw("run", "train.py").stdout == "loaded False\n"


def test_a_version_that_reads_the_rank_as_it_loads_gets_fresh_interpreters(here):
    here.write("../site-packages/accelerate.py", "import os; RANK = os.getenv('RANK')")
    here.write("train.py", "import accelerate; print(accelerate.RANK)")
    library = {"PYTHONPATH": str(here.root / "site-packages")}
    shown = here.ddpw("run", "--procs", "2", "train.py", env=library).stdout
    assert sorted(line[-1] for line in shown.splitlines()) == ["0", "1"]
