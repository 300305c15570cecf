"""Which libraries a job preloads, and libraries that `pip install --target` put in a project."""

import json

import pytest


def install(sandbox, name, source=""):
    sandbox.write(f"deps/{name}/__init__.py", source)
    sandbox.write(f"deps/{name}-1.dist-info/RECORD", f"{name}/__init__.py,sha256=0,1\n")


def test_a_target_folder_holds_libraries_and_may_hold_own_code(here):
    install(here, "numpy", "WHERE = 'deps'")
    install(here, "other")
    here.write("deps/mine.py")
    here.write("t.py", "import sys; print({'numpy', 'other'} <= {*sys.modules}); import numpy")
    options = {"env": {"PYTHONPATH": "deps"}}
    assert here.ddpw("run", "--set", "preload=other", "t.py", **options).stdout == "True\n"
    assert not list(here.home.glob("snapshots/*/**/numpy/__init__.py"))
    refused = here.ddpw("run", "--set", "preload=mine", "t.py", code=2, **options)
    assert "own code" in refused.stderr
    assert (
        here.python("""
        sys.path.insert(0, "deps")
        def task():
            import numpy
            return numpy.WHERE
        out(remote(task).run())
    """)
        == "deps"
    )


def test_what_the_task_imports_from_a_target_folder_goes_over_ssh(laptop):
    laptop.configure(n1={})
    install(laptop, "first", "from second import VALUE")
    install(laptop, "second", "VALUE = 7")
    laptop.write("t.py", "import first; print(first.VALUE, first.__file__)")
    value, file = laptop.ddpw("run", "t.py", env={"PYTHONPATH": "deps"}).stdout.split()
    assert value == "7" and not file.startswith(str(laptop.dir))


@pytest.mark.parametrize(
    ("source", "trains"),
    [
        ("from torch.nn import functional", False),
        ("import re, torch.nn.functional as F; re.compile('a')", False),
        ("import torch; torch.compile", True),
        ("from ddpw_hpc import functional", True),
        ("import ddpw_hpc; ddpw_hpc.functional.to", True),
    ],
)
def test_dynamo_is_preloaded_only_for_code_that_loads_it(here, source, trains):
    install(here, "torch")  # The choice is made at submission, so an empty torch will do.
    here.write("t.py", f"if False: {source}")
    job = here.ddpw("submit", "t.py", env={"PYTHONPATH": "deps"}).stdout.strip()
    code = json.loads((here.home / "jobs" / job / "job.json").read_text())["code"]
    assert code["preload"] == ["torch", *["torch._dynamo"] * trains]
