"""The table of target kinds, and the classes behind it."""

import json
from importlib import import_module

import pytest

from ddpw_hpc.spec.kinds import KINDS
from ddpw_hpc.targets import CLASSES
from ddpw_hpc.targets.protocol import BatchTarget, DirectTarget, Target


def test_each_kind_has_a_class_and_each_class_a_kind():
    assert CLASSES.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kinds_class_has_its_own_version_of_each_method_that_the_kind_promises(kind):
    module, name = CLASSES[kind.name]
    cls = getattr(import_module(f"ddpw_hpc.targets.{module}"), name)
    for protocol, is_promised in (
        (Target, True),
        (DirectTarget, not kind.rented),
        (BatchTarget, kind.batch),
    ):
        methods = {name: it for name, it in vars(protocol).items() if not name.startswith("_")}
        written = {name for name, it in methods.items() if getattr(cls, name, it) is not it}
        assert written == (set(methods) if is_promised else set())


@pytest.mark.slow
def test_a_job_of_an_unknown_kind_is_named_and_hides_no_other(here):
    good, strange = (here.wait(here.submit("--", "true"))["id"] for _ in range(2))
    folder = here.home / "jobs" / strange
    manifest = json.loads((folder / "job.json").read_text())
    manifest["platform"]["target"], manifest["site"]["kind"] = "far", "pbs"
    (folder / "job.json").write_text(json.dumps(manifest))
    (folder / "launch-0/end.json").unlink()
    assert "is of the kind 'pbs'" in here.ddpw("status", strange, code=1).stderr
    states = {row["id"]: row["state"] for row in here.json("ls")}
    assert states == {good: "completed", strange: "unknown"}
