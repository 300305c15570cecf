"""What an import makes of the commands in a batch script."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import Platform, PlatformError
from ddpw_hpc.control.config.sbatch import from_sbatch

ONE = "--gres=gpu:4 -c 16"
TWO = "-N 2 --ntasks-per-node=1 --gpus-per-node=4 -c 16"
MANY = "-N 2 --ntasks-per-node=4 --gpus-per-task=1 -c 4"
ACCELERATE = """
export GPUS_PER_NODE=4
head=$(srun -N1 -n1 hostname --ip-address)
export LAUNCHER="accelerate launch \\
    --num_processes $((SLURM_NNODES * GPUS_PER_NODE)) --num_machines $SLURM_NNODES \\
    --main_process_ip $head --machine_rank \\$SLURM_PROCID --use_fsdp \\
    "
CMD="$LAUNCHER t.py"
srun --wait=60 --jobid $SLURM_JOB_ID bash -c "$CMD" 2>&1 | tee log
"""
# The directives and commands; the nodes, ranks on each and interpreter; and words of a note.
LINES = [
    (ONE, "python t.py", 1, 1, "python", "add --procs 4"),
    (ONE, "torchrun --standalone --nproc_per_node=gpu t.py", 1, 4, "python3", "describe the ranks"),
    (
        ONE,
        "N=${NOT_SET:-2}\n~/e/bin/torchrun --nproc-per-node $N t.py",
        1,
        2,
        "~/e/bin/python3",
        "",
    ),
    (ONE, "torchrun --nproc-per-node $(nvidia-smi -L | wc -l) t.py", 1, 4, "python3", "4 is taken"),
    (ONE, "python -m torch.distributed.launch --nproc_per_node 3 t.py", 1, 3, "python", "LOCAL_R"),
    (ONE, "deepspeed --num_gpus=2 t.py --deepspeed c.json", 1, 2, "python3", "--local_rank"),
    (ONE, "accelerate launch --config_file c.yaml t.py", 1, 4, "python3", "--config-file=c.yaml"),
    (ONE, "conda run -n e --no-capture-output torchrun --nproc 2 t.py", 1, 2, "python3", ""),
    (ONE, "uv run --with x --python python3.12 t.py", 1, 1, "python", "--with=x"),
    (ONE, "$CONDA_PREFIX/bin/python t.py", 1, 1, "$CONDA_PREFIX/bin/python", ""),
    (ONE, "PY=/e/python\nnice -n 5 $PY -X dev t.py", 1, 1, "/e/python", "nice -n 5"),
    (ONE, "for s in 1 2; do\n python t.py $s &\ndone\nwait", 1, 1, "python", "in a loop"),
    (ONE, "cat >x <<E\nsrun -n 9 python x.py\nE\n./train", 1, 1, None, "./train is not a Python"),
    (TWO, ACCELERATE, 2, 4, "python3", "--use-fsdp"),
    (TWO, "python t.py", 1, 1, "python", "holds 2 nodes"),
    (TWO, "deepspeed --hostfile h t.py", 2, 4, "python3", ""),
    (TWO, "python prepare.py\nsrun python t.py\npython test.py", 2, 1, "python", "prepare.py"),
    (TWO, "cd src && srun python t.py", 2, 1, "python", "submit from the folder"),
    (MANY, "srun --mpi=pmix --cpu-bind cores python t.py", 2, 4, "python", "--mpi=pmix"),
    (MANY, "srun python t.py", 2, 4, "python", "choose its GPU by LOCAL_RANK"),
    (MANY, "srun -N 1 -n 2 python t.py", 1, 2, "python", "holds 2 nodes"),
    (MANY, "mpirun -np $SLURM_NTASKS -mca pml ob1 -x A python t.py", 2, 4, "python", "MPI world"),
    (MANY, "srun bash -c 'export A=$SLURM_LOCALID; python t.py'", 2, 4, "python", "each task"),
    (MANY, "srun --container-image=a.sqsh python t.py", 2, 4, "python", ""),
    ("--signal=B:USR1@90", "trap 'echo' USR1\nsrun python t.py", 1, 1, "python", "Drop the B"),
    ("-a 1-3", "export A=$SLURM_ARRAY_TASK_ID\npython t.py", 1, 1, "python", "or none in setup"),
]


def imported(folder, directives, commands):
    (folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {directives}\n{commands}\n")
    return from_sbatch(folder / "job.sh")


@pytest.mark.parametrize(("directives", "commands", "nodes", "ranks", "python", "note"), LINES)
def test_the_launch_line_decides_the_ranks_and_the_python(
    tmp_path, directives, commands, nodes, ranks, python, note
):
    found = imported(tmp_path, directives, commands)
    platform = found.platform
    assert (platform.n_nodes, platform.n_procs_per_node) == (nodes, ranks)
    assert platform.interpreter == python
    assert found.program.startswith("t.py" if python else "-- ./train")
    assert note in "\n".join(found.left_out)


def test_a_script_that_is_carried_over_whole_gets_no_note(tmp_path):
    commands = 'set -e\necho "on $(hostname)"\ncd "$SLURM_SUBMIT_DIR"\nsrun -u python -m a.b "x y"'
    found = imported(tmp_path, "-n 2 -N 1 -c 2", commands)
    assert (found.left_out, found.platform.setup, found.program) == ([], [], "-m a.b 'x y'")


def test_secrets_are_left_out_wherever_they_stand(tmp_path):
    commands = """
        export A=1 HF_TOKEN='hush$1'
        WANDB_API_KEY=hush srun --export=ALL,MY_SECRET=hush python t.py
        OTHER_TOKEN="hush" python upload.py
    """
    found = imported(tmp_path, "--export=ALL,DB_PASSWORD=hush", commands)
    assert "hush" not in repr(found) and "export A=1 HF_TOKEN=$HF_TOKEN" in found.platform.setup
    assert len(found.platform.secrets) == 5


def test_amounts_for_each_cpu_or_gpu_follow_a_change_and_yield_to_a_total(here):
    here.write("job.sh", "#SBATCH --gres=gpu:2 --cpus-per-gpu=3 --mem-per-cpu=1G\npython t.py")
    said = here.ddpw("import", "job.sh", "--save", "p").stderr
    assert "`ddpw run --profile p t.py`" in said
    script = here.ddpw("script", "--profile", "p", "--gpus", "4", "t.py").stdout
    assert "--mem-per-cpu=1G\n" in script and "--cpus-per-gpu=3\n" in script
    script = here.ddpw("script", "--profile", "p", "--mem", "9G", "--cpus", "8", "t.py").stdout
    assert "--mem=9G\n" in script and "--cpus-per-task=8\n" in script
    assert "--mem-per-cpu" not in script and "--cpus-per-gpu" not in script


@given(st.lists(st.text("ab #'\"\\;&|<>(){}=é\n", min_size=1), max_size=3))
def test_quoted_arguments_read_back(tmp_path_factory, arguments):
    line = shlex.join(["python", "t.py", *arguments])
    found = imported(tmp_path_factory.getbasetemp(), "-N 1", line)
    assert shlex.split(found.program) == ["t.py", *arguments]


WORDS = (
    "srun python torchrun uv run apptainer exec mpirun accelerate launch deepspeed bash -c -n -N "
    "-m --nproc-per-node --export= 0 2 t.py A=1 $A ${A:-2} $((2/0)) '' \"$A\" ; && | > eval"
    " env -- -x"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join))
def test_any_command_is_read_or_refused_clearly(tmp_path_factory, line):
    try:
        found = imported(tmp_path_factory.getbasetemp(), "-N 2 -n 4", line)
        assert isinstance(found.platform, Platform)
    except PlatformError as error:
        assert "job.sh" in str(error)
