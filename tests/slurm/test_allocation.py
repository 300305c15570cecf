"""Inside the user's own salloc, sbatch or srun."""

import pytest

from .. import cpu_gpus
from ..sandbox import outputs

WHERE = "echo $RANK $WORLD_SIZE $(hostname) $SLURM_JOB_ID $OMP_NUM_THREADS"
TASK = """
def task(global_rank):
    import torch
    if sys.argv[2:] == ["fail"] and global_rank == 2: raise KeyError("mine")
    total = torch.tensor(1)
    torch.distributed.all_reduce(total)
    return [global_rank, total.item(), os.getpid(), os.environ["SLURM_JOB_ID"]]
if __name__ == "__main__":
    calls = Wrapper(Platform(**json.loads(sys.argv[1])))
    failure(lambda: out([calls.start(task).results(), os.getpid(), os.environ["SLURM_JOB_ID"]]))
"""


@pytest.mark.parametrize(
    "outer",
    [["salloc"], ["sbatch", "--wait", "-o", "/dev/null"], ["salloc", "srun", "-N1", "-n1"]],
    ids=["salloc", "sbatch", "a step"],
)
def test_ddpw_run_uses_the_nodes_that_are_held(cluster, outer):
    script = cluster.write(
        "job.sh",
        f"#!/bin/sh\nddpw run --procs 2 -- sh -c '{WHERE}' >out; echo $SLURM_JOB_ID >id",
        executable=True,
    )
    cluster.run(outer[0], "-N2", "-w", "n1,n2", "--ntasks-per-node=3", "-c2", *outer[1:], script)
    job = (cluster.dir / "id").read_text().strip()
    expected = [f"[rank {rank}] {rank} 4 n{rank // 2 + 1} {job} 3" for rank in range(4)]
    assert sorted((cluster.dir / "out").read_text().splitlines()) == expected


@pytest.mark.torch
def test_the_allocation_target_from_python(cluster):
    cluster.script(TASK)
    shown = cluster.run("salloc", "-N2", "python", "main.py", '{"target": "allocation"}').stdout
    results, _, job = outputs(shown)
    assert [[rank, total, slurm] for rank, total, _, slurm in results] == [[0, 2, job], [1, 2, job]]


def test_retries_sweeps_and_failures_in_an_allocation(cluster):
    cluster.write(
        "job.sh",
        """
        ddpw run --set retry=1 -- sh -c '[ $DDPW_ATTEMPT = 1 ]' || exit 9
        ddpw sweep --target allocation --grid x=1,2 -- echo {x} || exit 9
        ddpw run -- sh -c '[ $RANK = 0 ] && sleep 600; exit 5'
        """,
    )
    assert "Rank 1 on" in cluster.run("salloc", "-N2", "sh", "job.sh", code=5).stderr
    cluster.assert_no_survivors()


def test_asking_for_more_than_is_held_or_outside_an_allocation(cluster):
    said = cluster.run("salloc", "-N1", "ddpw", "run", "--nodes", "2", "--", "true", code=2).stderr
    assert "asks for 2 nodes" in said and "holds 1" in said
    assert (
        "not in a Slurm job"
        in cluster.ddpw("run", "--target", "allocation", "--", "true", code=2).stderr
    )


@pytest.mark.torch
def test_a_script_started_once_per_rank_joins_as_that_rank(cluster):
    cluster.script(TASK)
    platform = '{"device": "slurm", "n_nodes": 2, "n_gpus_per_node": 0, "n_procs_per_node": 2}'
    copies = outputs(
        cluster.run("srun", "-N2", "--ntasks-per-node=2", "python", "main.py", platform).stdout
    )
    results = copies[0][0]
    assert [[rank, total] for rank, total, _, _ in results] == [[rank, 4] for rank in range(4)]
    assert sorted(pid for _, _, pid, _ in results) == sorted(pid for _, pid, _ in copies)
    (job,) = cluster.json("ls")
    assert (job["state"], job["world_size"]) == ("completed", 4)


@pytest.mark.torch
def test_joined_ranks_agree_on_the_cause_and_refuse_another_shape(cluster):
    cluster.script(TASK)
    errors = outputs(cluster.run("srun", "-N1", "-n3", "python", "main.py", "{}", "fail").stdout)
    assert [(error["rank"], "KeyError" in error["text"]) for error in errors] == [(2, True)] * 3
    errors = outputs(
        cluster.run("srun", "-N1", "-n2", "python", "main.py", '{"n_procs_per_node": 4}').stdout
    )
    assert "srun has started 2 copies" in errors[0]["text"]


def test_ddpw_run_under_srun_does_not_multiply(cluster):
    shown = cluster.run(
        "srun", "-N2", "-n4", "ddpw", "run", "--", "sh", "-c", "echo $RANK/$WORLD_SIZE"
    ).stdout
    assert sorted(shown.split()) == ["0/4", "1/4", "2/4", "3/4"]
    assert len(cluster.jobs()) == 1


SEEN = ["--", "sh", "-c", "echo $(hostname) $DDPW_DEVICE $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE"]
UNEVEN = "-N2 -n5 --gpus-per-task=1"


def in_salloc(cluster, shape, *flags, **options):
    done = cluster.run("salloc", "-Q", *shape.split(), "ddpw", "run", *flags, *SEEN, **options)
    return sorted(line.split("] ")[-1] for line in done.stdout.splitlines()) or done.stderr


def ranks(host, gpus, cpus):
    mask = ",".join(map(str, range(gpus)))
    return [f"{host} cuda:{index} {mask} {cpus}" for index in range(gpus)]


def test_every_shape_is_read_rightly_or_refused_by_name(any_site):
    cluster = any_site
    tasks = "-n4" if cluster.lab.options.get("LAB_SUITE") else "--ntasks-per-node=4"
    cpu_gpus.install(cluster)
    for shape, flags, expected in [
        ("-w n1 --gres=gpu:4", [], ranks("n1", 4, 1)),
        (f"-w n1 {tasks} --gpus-per-task=1", [], ranks("n1", 4, 4)),
        ("--gpus=v100:2 --cpus-per-gpu=3", [], ranks("n2", 2, 6)),
        ("-N2 --gpus-per-node=2 -c2", [], ranks("n1", 2, 2) + ranks("n2", 2, 2)),
        (UNEVEN, ["--gpus", "1"], ranks("n1", 1, 4) + ranks("n2", 1, 1)),
        (UNEVEN, ["--gpus", "4", "--nodes", "1"], ranks("n1", 4, 4)),
        ("-w n2,n3 -N2 --exclusive", ["--device", "cpu"], ["n2 cpu 32", "n3 cpu 8"]),
    ]:
        assert in_salloc(cluster, shape, *flags) == expected, shape
    for shape, flags, words in [
        (UNEVEN, [], "unevenly (4 on n1, 1 on n2)"),
        ("--gres=gpu:a100:2", ["--gpus", "v100:1"], "asks for 1 v100 GPU"),
        ("-N1", ["--gpus", "1"], "holds 0"),
        ("-N1 -c2 -p cpu : -N2 --gpus-per-node=2", [], "heterogeneous, with 2 components"),
    ]:
        assert words in in_salloc(cluster, shape, *flags, code=2), shape


def test_srun_may_choose_a_component_and_spread_ranks_unevenly(cluster):
    show = ["ddpw", "run", "--", "sh", "-c", "echo $RANK/$WORLD_SIZE/$LOCAL_WORLD_SIZE"]
    parts = ["salloc", "-N1", "-p", "cpu", ":", "-N2", "--ntasks-per-node=3"]
    step = ["srun", "--het-group=1", "-n4", "--distribution=plane=3"]
    shown = cluster.run(*parts, *step, *show).stdout
    assert sorted(shown.split()) == ["0/4/3", "1/4/3", "2/4/3", "3/4/1"]
