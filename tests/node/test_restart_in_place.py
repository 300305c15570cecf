"""A failed attempt that `retry` repeats is forked again on the same nodes."""

import pytest

pytestmark = pytest.mark.slow

FAILING = """
import torch
import torch.distributed as dist
dist.init_process_group("gloo")
job = context()
dist.all_reduce(total := torch.ones(1))
facts = [os.getppid(), os.getenv("SLURM_RESTART_COUNT"), total.item()]
Path(f"{job.attempt}-{job.global_rank}").write_text(json.dumps(facts))
dist.barrier()
if job.attempt < 2 and job.global_rank == 3 - 3 * job.attempt: raise ValueError("it diverged")
if job.attempt < 2: time.sleep(600)
"""


@pytest.mark.torch
def test_the_same_agents_fork_the_ranks_again_until_one_attempt_completes(anywhere):
    anywhere.script(FAILING)
    job = anywhere.submit("--nodes", "2", "--procs", "2", "--set", "retry=2", "main.py")
    status = anywhere.wait(job)
    assert (status["state"], status["attempt"]) == ("completed", 2), status["explanation"]
    assert status["explanation"].count("it diverged") == 2
    for rank in range(4):
        (facts,) = {(anywhere.dir / f"{n}-{rank}").read_text() for n in range(3)}
        assert facts.endswith("null, 4.0]")
    anywhere.assert_no_survivors()


def test_the_bound_holds_and_a_node_that_had_finished_takes_part_again(anywhere):
    work = "echo $RANK >>ran; [ $RANK = 1 ] || { sleep 1; exit 7; }"
    done = anywhere.ddpw("run", "--nodes", "2", "--set", "retry=2", "--", "sh", "-c", work, code=7)
    assert "attempt 3 of at most 3" in done.stderr
    assert sorted((anywhere.dir / "ran").read_text().split()) == [*"000111"]


def test_a_cancel_reaches_the_attempt_that_has_followed(anywhere):
    work = "[ $DDPW_ATTEMPT = 0 ] && exit 1; touch up; sleep 600"
    job = anywhere.submit("--set", "retry=5", "--", "sh", "-c", work)
    anywhere.appear("up")
    anywhere.ddpw("cancel", job)
    status = anywhere.wait(job)
    assert (status["state"], status["attempt"]) == ("cancelled", 1)
    anywhere.assert_no_survivors()


def test_each_local_attempt_has_the_whole_time_limit(here):
    work = "sleep 5; [ $DDPW_ATTEMPT = 1 ]"
    here.ddpw("run", "--time", "9s", "--set", "retry=1", "--", "sh", "-c", work)
    assert here.json("status", "sh")["attempt"] == 1


def test_a_fault_of_the_machine_and_a_shortened_time_limit_get_a_new_allocation(cluster):
    """The attempt that had only the rest of the time limit does not count against `retry`."""
    cluster.script("""
        job = context()
        print(os.getenv("SLURM_RESTART_COUNT", 0), file=open("restarts", "a"), flush=True)
        if job.attempt == 0: raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        if job.attempt == 1: raise ValueError
        while job.attempt == 2:
            if job.should_stop(): job.requeue()
            time.sleep(0.1)
    """)
    status = cluster.wait(cluster.submit("--time", "1", "--set", "retry=2", "main.py"))
    assert (status["state"], status["attempt"]) == ("completed", 3), status["explanation"]
    assert (cluster.dir / "restarts").read_text().split() == [*"0112"]
