"""Stacks, hangs, and reports of what a job used."""

import pytest

HUNG = """
import ctypes
def load_batch(): ctypes.PyDLL(None).sleep(600); load_batch()
def task(global_rank):
    import torch.distributed as dist
    dist.barrier()
    Path(f"up{global_rank}").touch()
    if global_rank == 2: load_batch()
    dist.barrier()  # the others
if __name__ == "__main__":
    out(Wrapper(P(n_nodes=2, n_procs_per_node=2, **json.loads(sys.argv[1]))).submit(task).id)
"""


@pytest.mark.torch
def test_stacks_show_the_odd_rank_first_even_when_blocked_in_c(anywhere):
    job = anywhere.python(HUNG, "{}")
    anywhere.appear("up0", "up1", "up2", "up3")
    odd, rest = anywhere.ddpw("stack", job).stdout.split("\n\n")
    assert odd.startswith("Rank 2 on") and "differs from most" in odd and "in load_batch" in odd
    assert rest.startswith("Ranks 0-1, 3 on") and "dist.barrier()  # the others" in rest
    assert [group["ranks"] for group in anywhere.json("stack", job)] == [[2], [0, 1, 3]]
    anywhere.ddpw("cancel", job)
    assert "is cancelled, so it has no stacks" in anywhere.ddpw("stack", job, code=2).stderr


@pytest.mark.torch
def test_hang_timeout_records_the_stacks_and_fails_the_attempt(anywhere):
    status = anywhere.wait(anywhere.python(HUNG, '{"hang_timeout": 15}'))
    assert (status["state"], status["rank"]) == ("failed", 2)
    assert "The job hung" in status["message"] and "in load_batch" in status["traceback"]
    anywhere.assert_no_survivors()


@pytest.mark.slow
def test_output_or_a_heartbeat_on_any_node_is_a_sign_of_life(here):
    here.script("""
        for step in range(140):
            if context().global_rank == 1:
                print(".", end="") if step < 70 else context().heartbeat()
            time.sleep(0.1)
    """)
    here.ddpw("run", "--nodes", "2", "--set", "hang_timeout=5", "main.py")


def test_use_is_set_against_the_request(anywhere):
    anywhere.write(
        "task.py", "import time\nheld = b'x' * 300 * 2**20\nwhile time.process_time() < 1: pass"
    )
    status = anywhere.wait(
        anywhere.submit("--cpus", "16", "--mem", "20G", "--time", "5h", "task.py")
    )
    (usage,) = status["usage"]
    assert 300 < usage["peak_memory"] / 2**20 < 450 and 1 <= usage["cpu_seconds"] < 3
    for words in (
        "of 16 cores",
        "of 20 GiB",
        "of 5 h",
        "try n_cpus_per_node=",
        "mem_per_node=1,",
        "timeout_min=",
    ):
        assert words in status["explanation"]


def test_cuda_out_of_memory_gets_its_own_advice(here):
    """The exception is a stand-in with torch's wording."""
    here.write("task.py", "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')")
    assert "mem_per_node does not help" in here.ddpw("run", "task.py", code=1).stderr
