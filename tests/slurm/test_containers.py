"""Jobs in the real Apptainer, as the interpreter and through the template."""

import json
import subprocess

import pytest

from .. import tools
from ..lab import SCRIPT
from ..sandbox import AWKWARD

SECRET = "s3cret $(id) `id` 'x'"
SHOW = """
import ctypes, json, os, sys
import beside  # Python reads PYTHONPATH only as it starts.
names = "FOO PATH LD_LIBRARY_PATH HF_HOME OF_IMAGE OF_SHELL CUDA_VISIBLE_DEVICES RANK".split()
seen = {name: os.environ.get(name) for name in names}
seen["secret"] = os.environ["TOKEN"][::-1]
seen["inside"] = os.path.isdir("/.singularity.d")
ctypes.CDLL("libbeside.so")  # So does the loader with LD_LIBRARY_PATH.
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def image(test_folders):
    folder = test_folders / "image"
    subprocess.run([SCRIPT, "image", folder], check=True)
    (folder / ".singularity.d/env").mkdir(parents=True, exist_ok=True)
    own = "export HF_HOME=/image TOKEN=image OF_IMAGE=1 LD_LIBRARY_PATH=/.singularity.d/libs\n"
    (folder / ".singularity.d/env/90-environment.sh").write_text(own)
    return folder


@pytest.mark.parametrize(
    ("target", "way", "clean"),
    [
        ("slurm", "interpreter", ""),
        ("slurm", "interpreter", "--containall"),
        ("slurm", "template", "variable"),
        ("local", "interpreter", "variable"),
    ],
)
def test_env_and_secrets_hold_inside(cluster, image, target, way, clean):
    cluster.env["PATH"] += f":{tools.installed()}/bin"
    cluster.env |= {"TOKEN": SECRET, "OF_SHELL": "1"}
    cluster.env |= {"APPTAINER_CLEANENV": "1"} if clean == "variable" else {}
    cluster.write("show.py", SHOW)
    extra = cluster.write("../extra/beside.py").parent
    (extra / "libbeside.so").write_bytes(next(image.glob("usr/lib/*/libutil.so.1")).read_bytes())
    if way == "template":
        options = json.dumps({"image": str(image), "mounts": [str(extra)]})
        flags = ["--set", "template=apptainer", "--set", f"template_options={options}"]
    else:
        line = f"apptainer exec {clean * clean.startswith('-')} -B {cluster.root} {image} python3"
        python = cluster.write("../python", f'#!/bin/sh\nexec {line} "$@"', executable=True)
        flags = ["--set", f"interpreter={python}"]
    if target == "slurm":
        flags += ["--nodes", "2", "--gpus", "1", "--device", "cpu"]
    env = {"FOO": AWKWARD, "PATH": "/opt/inside", "LD_LIBRARY_PATH": extra, "HF_HOME": "/mine"}
    flags += [f"--env={name}={value}" for name, value in (env | {"PYTHONPATH": extra}).items()]
    done = cluster.ddpw("run", "--target", target, *flags, "--set", "secrets=TOKEN", "show.py")
    ranks = [json.loads(line[line.index("{") :]) for line in done.stdout.splitlines()]
    assert sorted(seen.pop("RANK") for seen in ranks) == ["0", "1"][: 1 + (target == "slurm")]
    for seen in ranks:
        assert seen == env | {
            "LD_LIBRARY_PATH": f"{extra}:/.singularity.d/libs",
            "OF_IMAGE": "1",
            "OF_SHELL": None if clean else "1",
            "CUDA_VISIBLE_DEVICES": "0" if target == "slurm" else None,
            "secret": SECRET[::-1],
            "inside": True,
        }
    stored = [path for path in cluster.home.glob("jobs/**/*") if path.is_file()]
    assert not [path for path in stored if b"s3cret" in path.read_bytes()]


def test_runs_and_shells_of_a_held_allocation_are_inside(cluster, image):
    cluster.env["PATH"] += f":{tools.installed()}/bin"
    cluster.write("show.py", "import os, decimal; print(os.path.isdir('/.singularity.d'))")
    flags = ["--set", "template=apptainer", "--set", f"template_options.image={image}"]
    cluster.run("ddpw", "allocate", "--target", "slurm", *flags, "--set", "preload=decimal")
    assert cluster.ddpw("run", "--allocation", "dev", "show.py").stdout == "True\n"
    assert cluster.ddpw("shell", "dev", "--", "python3", "show.py").stdout == "True\n"


def test_a_wrapper_that_lets_nothing_through_is_named(cluster):
    text = '#!/bin/bash\nexec env -i /usr/bin/python3 "$@" 90<&-'
    python = cluster.write("../python", text, executable=True)
    said = cluster.ddpw("run", "--set", f"interpreter={python}", "--", "true", code=1).stderr
    assert "clears the environment" in said and "KeyError" not in said
