"""Inside the user's own salloc, sbatch or srun."""

import pytest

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
