"""Scripts that are run with sbatch, and as imported profiles, must give the same."""

import json
import re
import subprocess
import sys

import pytest

from .. import tools
from ..lab import SCRIPT
from ..sandbox import eventually

SHOW = """
import json, os, socket, sys
names = "A B OMP_NUM_THREADS SLURM_CPUS_PER_TASK SLURM_NTASKS SLURM_PROCID VIRTUAL_ENV WORLD_SIZE"
seen = {name: os.environ.get(name) for name in [*names.split(), "SLURM_CPUS_ON_NODE"]}
seen |= {"python": sys.prefix, "optimize": sys.flags.optimize, "job": os.environ["SLURM_JOB_ID"]}
seen["inside"] = os.path.isdir("/.singularity.d")
stem = f"seen/{os.environ['SLURM_JOB_NAME']}.{sys.argv[1]}.{socket.gethostname()}.{os.getpid()}"
with open(stem, "w") as file:
    json.dump(seen, file)
"""
AS_TASKS = "SLURM_CPUS_PER_TASK SLURM_NTASKS SLURM_PROCID"
# Each has its directives, its commands, and more variables that must be the same.
SCRIPTS = {
    "tasks-without-srun": (
        "-n 4",
        "export A=$SLURM_NTASKS B=${SLURM_CPUS_PER_TASK:-none}\npython show.py sbatch",
        "SLURM_CPUS_ON_NODE",
    ),
    "whole-node": (
        "-p cpu --exclusive --mem-per-cpu=1G",
        "python show.py sbatch",
        "SLURM_CPUS_ON_NODE",
    ),
    "threads": (
        "--ntasks-per-node=4 --cpus-per-task=2 --mem-per-cpu=1G",
        "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK\nsrun python show.py sbatch",
        f"OMP_NUM_THREADS {AS_TASKS}",
    ),
    "module": (
        "--export=NONE",
        "module use $PWD/modules\nmodule load other\npython -c 'import os'\npython show.py sbatch",
        "",
    ),
    "path": ("", "cd $SLURM_SUBMIT_DIR\nA='$x y' other/bin/python -uO show.py sbatch | cat", ""),
    "variable": (
        "--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G",
        'ENV=$(pwd)/other\nif [ -d "$ENV" ]; then export A=found; fi\n[ -d no ] && export B=1\n'
        'time "$ENV/bin/python" show.py sbatch',
        "SLURM_CPUS_ON_NODE",
    ),
    "several-nodes": (
        "-N 2 -n 4 -c 2 --gpus-per-task=1",
        "source other/bin/activate\nexport A=$SLURM_NTASKS B=$(srun -N1 -n1 echo asked)\n"
        "srun -l python show.py sbatch",
        AS_TASKS,
    ),
    "fewer-than-held": (
        "-n 4 -c 2 --export=ALL,B=given",
        "srun -n2 --export=ALL,A=1 bash -c '. other/bin/activate && python show.py sbatch'",
        "SLURM_NTASKS SLURM_PROCID",
    ),
    "uv": ("", "uv run --offline --project tool show.py sbatch", ""),
    "container": (
        "",
        "IMAGE=$PWD/../image\napptainer exec -B $(dirname $PWD) --env A='a b' $IMAGE \\\n"
        "  python3 show.py sbatch",
        "",
    ),
    "torchrun": (
        "-N 2 --ntasks-per-node=1 -c 4",
        "EACH=2\nexport A=$((SLURM_CPUS_PER_TASK / EACH))\n"
        "export MASTER_ADDR=$(scontrol show hostnames | head -n 1)\n"
        'LAUNCHER="torchrun --nnodes $SLURM_NNODES --nproc_per_node=$EACH"\n'
        "srun $LAUNCHER --rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR:29517 show.py sbatch",
        "OMP_NUM_THREADS WORLD_SIZE",
    ),
}


def outcome(cluster, name, way):
    """What each process saw, and what Slurm gave the job."""
    files = sorted(cluster.dir.glob(f"seen/{name}.{way}.*"))
    seen = [json.loads(file.read_text()) for file in files]
    assert seen, f"{name} did not run with {way}"
    shown = cluster.run("scontrol", "show", "job", seen[0]["job"]).stdout
    keys = ["python", "optimize", "inside", "A", "B", "VIRTUAL_ENV", *SCRIPTS[name][2].split()]
    return {
        "allocation": re.search(r"\bAllocTRES=(\S+)", shown)[1],
        "nodes": len({file.name.split(".")[2] for file in files}),
        "processes": sorted(([(key, one[key]) for key in keys] for one in seen), key=str),
    }


@pytest.mark.torch
def test_an_imported_profile_gives_what_sbatch_gave(cluster):
    cluster.env["PATH"] += f":{tools.installed()}/bin"
    cluster.write("show.py", SHOW)
    cluster.write("seen/.keep")
    cluster.write("modules/other", f"#%Module\nprepend-path PATH {cluster.dir}/other/bin\n")
    cluster.write("tool/pyproject.toml", '[project]\nname = "tool"\nversion = "1"\n')
    cluster.run(sys.executable, "-m", "venv", "--without-pip", "other")
    cluster.run("uv", "sync", "--offline", "--project", "tool", "--python", sys.executable)
    subprocess.run([SCRIPT, "image", cluster.root / "image"], check=True)
    for name, (directives, commands, _) in SCRIPTS.items():
        shell = "#!/bin/bash -l" if name == "module" else "#!/bin/bash"
        cluster.write(f"{name}.sh", f"{shell}\n#SBATCH -J {name} {directives}\n{commands}\n")
    # The lab's GPUs cannot compute, so the ranks are told to use CPUs.
    cluster.run(
        "bash",
        "-ec",
        f"""for name in {" ".join(SCRIPTS)}; do
              sbatch $name.sh; ddpw import $name.sh --save $name
              ddpw submit --profile $name --device cpu show.py ddpw
            done""",
    )
    eventually(lambda: not cluster.run("squeue", "-h").stdout, timeout=300)
    assert {job["name"]: job["state"] for job in cluster.json("ls", "--all")} == dict.fromkeys(
        SCRIPTS, "completed"
    )
    for name in SCRIPTS:
        assert outcome(cluster, name, "ddpw") == outcome(cluster, name, "sbatch"), name


def test_setup_and_ranks_see_the_cpus_of_one_rank(cluster):
    show = "echo $A $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE ${SLURM_TRES_PER_TASK-cpu=3}"
    flags = ["--procs", "2", "--cpus", "6", "--setup", "export A=$SLURM_CPUS_PER_TASK"]
    done = cluster.ddpw("run", *flags, "--", "sh", "-c", show)
    assert done.stdout.count("] 3 3 6 cpu=3\n") == 2


def test_a_python_that_setup_only_puts_on_path_runs_the_task_if_that_is_asked(here):
    here.run(sys.executable, "-m", "venv", "--without-pip", "other")
    here.write("show.py", "import sys; print(sys.prefix)")
    flags = ["--setup", "ROOT=$PWD/other; PATH=$ROOT/bin:$PATH"]
    assert here.ddpw("run", *flags, "show.py").stdout == f"{sys.prefix}\n"
    assert "set interpreter='python3'" in (here.jobs()[0] / "launch-0/batch.log").read_text()
    for python in ("python3", "${ROOT}/bin/python"):
        done = here.ddpw("run", *flags, "--set", f"interpreter={python}", "show.py")
        assert done.stdout == f"{here.dir}/other\n"
