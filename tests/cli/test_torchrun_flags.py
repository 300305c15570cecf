"""`ddpw run` in place of `torchrun`."""

import json
import os

import pytest

SHOW = """
import os, sys
names = "RANK WORLD_SIZE LOCAL_WORLD_SIZE TORCHELASTIC_RESTART_COUNT TORCHELASTIC_MAX_RESTARTS"
seen = [os.environ[name] for name in names.split()]
with open(f"{sys.argv[1]}-{seen[0]}-{seen[3]}", "w") as file:
    file.write(" ".join([*seen, *sys.argv[2:]]))
sys.exit(seen[3] == "0" and seen[0] == "1")
"""


def fields(here, *flags):
    """The Platform of a job that has run with these flags."""
    here.ddpw("run", *flags, "--no-python", "true")
    (job,) = here.jobs()
    return json.loads((job / "job.json").read_text())["platform"]


@pytest.mark.torch
def test_the_ranks_get_what_torchrun_gives_them(here):
    here.write("r.py", SHOW)
    flags = ["--standalone", "--nnodes", "1", "--nproc_per_node=2", "--max-restarts", "1", "-t3"]
    here.run("torchrun", *flags, "r.py", "theirs", "--nnodes", "5")
    here.run("ddpw", "run", *flags, "r.py", "ours", "--nnodes", "5")
    theirs, ours = (
        [(here.dir / f"{who}-{rank}-1").read_text() for rank in (0, 1)]
        for who in ("theirs", "ours")
    )
    assert ours == theirs == ["0 2 2 1 1 --nnodes 5", "1 2 2 1 1 --nnodes 5"]


@pytest.mark.torch
def test_every_option_of_torchrun_is_known_and_none_is_in_the_help(here):
    from torch.distributed.run import get_args_parser

    from ddpw_hpc.cli.app import build

    theirs = {
        flag: action.nargs == 0
        for action in get_args_parser()._actions
        for flag in action.option_strings
        if action.dest != "help"
    }
    for name in ("run", "submit", "script"):
        options = build(name).commands[name].params
        ours = {flag: getattr(one, "is_flag", None) for one in options for flag in one.opts}
        assert theirs.items() <= ours.items()
    assert "rdzv" not in here.ddpw("run", "--help").stdout


def test_options_become_fields(here):
    flags = ["--nproc-per-node", "cpu", "--device", "cpu", "--log_dir", "logs", "--node_rank", "0"]
    found = fields(here, *flags, "--rdzv-endpoint", "localhost:29731", "--rdzv-id", "7")
    assert found["n_procs_per_node"] == len(os.sched_getaffinity(0))
    assert (found["master_port"], found["console_logs"]) == (29731, "logs")


def test_no_python_runs_a_file_by_its_first_line(here):
    here.write("tool.py", "#!/bin/sh\necho shell $WORLD_SIZE", executable=True)
    done = here.ddpw("run", "--no_python", "--local-ranks-filter", "0", "./tool.py")
    assert done.stdout == "shell 1\n" and "ddpw logs ID --rank R" in done.stderr


def test_the_flags_change_a_profile_and_count_its_gpus(here):
    here.write("ddpw.toml", "[profiles.p]\nn_gpus_per_node = 4\nn_procs_per_node = 1\nn_nodes = 3")
    flags = ["--profile", "p", "--target", "slurm", "--nnodes", "2:2", "--nproc-per-node", "auto"]
    script = here.ddpw("script", *flags, "x.py").stdout
    assert "#SBATCH --nodes=2\n" in script and "#SBATCH --cpus-per-task=4\n" in script


def test_ranks_get_the_machines_gpus_unasked_as_under_torchrun(here):
    assert here.python("""
        from ddpw_hpc.cli import main
        from ddpw_hpc.control.run import calls
        from ddpw_hpc.machine import gpus
        gpus.visible = lambda: list("0123")
        def show(spec, onlooker):
            out([spec.platform.n_gpus_per_node, spec.platform.world_size]); sys.exit()
        calls.attend_command = show
        for flags in ("2", "gpu", "8", "2 --device cpu", "auto --gpus 3"):
            sys.argv[1:] = ["run", "--nproc-per-node", *flags.split(), "x.py"]
            try: main()
            except SystemExit: pass
    """) == [[2, 2], [4, 4], [4, 8], [0, 2], [3, 3]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nnodes 1:4", "Use --nnodes 4"),
        ("--nnodes 2", "--target slurm"),
        ("--nnodes 2 --standalone --target slurm", "for one node"),
        ("--node-rank 1", "Run it once"),
        ("--nproc-per-node xpu", "a positive number, gpu, cpu or auto"),
        ("--nproc-per-node gpu --target slurm", "Add --gpus N"),
        ("--nproc-per-node gpu --device cpu", "gets no GPU"),
        ("--nproc-per-node 2 --procs 3", "Give only one"),
        ("--max-restarts many", "--max-restarts must be a whole number"),
        ("--virtual-local-rank", "DDPW_DEVICE"),
        ("--no-python -m", "Give one"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_what_to_use(here, flags, words):
    assert words in here.run("ddpw", "submit", *flags.split(), "x.py", code=2).stderr
    assert here.jobs() == []


def test_in_an_allocation_one_node_is_used_unless_more_are_named(cluster):
    line = "ddpw run --nproc-per-node cpu --no-python {} sh -c 'echo world $WORLD_SIZE'"
    both = f"{line.format('')}; {line.format('--nnodes 2 --rdzv-backend c10d')}"
    cluster.run("sbatch", "--wait", "-N2", "-c2", "-o", "log", "--wrap", both)
    lines = (cluster.dir / "log").read_text().splitlines()
    assert [line[-1] for line in lines if "] world" in line] == [*"22", *"4444"]
