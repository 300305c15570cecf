"""Counting and sharing out GPUs, against a stand-in for nvidia-ml-py that reports four."""

import pytest

STAND_IN = """
from types import SimpleNamespace
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 4
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetMemoryInfo(handle): return SimpleNamespace(used=2**30, total=2**34)
def nvmlDeviceGetUtilizationRates(handle): return SimpleNamespace(gpu=40)
"""


@pytest.fixture
def four_gpus(here):
    here.write("../site-packages/pynvml.py", STAND_IN)
    here.env["PYTHONPATH"] = str(here.root / "site-packages")
    here.env.pop("CUDA_VISIBLE_DEVICES", None)
    return here


@pytest.mark.parametrize(
    ("mask", "count"), [("", 0), ("0,-1,2", 1), ("3, 1,9", 2), ("1,1", 0), ("GPU-a1,2", 2)]
)
def test_the_count_follows_the_mask(four_gpus, mask, count):
    done = four_gpus.ddpw(
        "run", "--gpus", "3", "--", "true", env={"CUDA_VISIBLE_DEVICES": mask}, code=2
    )
    assert f"this machine has {count} (CUDA_VISIBLE_DEVICES=" in done.stderr


@pytest.mark.slow
def test_rehearsed_nodes_get_their_own_gpus_and_their_use_is_reported(four_gpus):
    show = "echo $CUDA_VISIBLE_DEVICES $DDPW_DEVICE $DDPW_COMM_BACKEND; sleep 1.5"
    job = four_gpus.submit("--nodes", "2", "--gpus", "2", "--", "sh", "-c", show)
    assert "GPU 40% busy, with 1 GiB of 16 GiB" in four_gpus.wait(job)["explanation"]
    expected = [f"{mask} cuda:{i} cpu:gloo,cuda:nccl\n" for mask in ("0,1", "2,3") for i in (0, 1)]
    assert list(four_gpus.json("logs", job).values()) == expected


@pytest.mark.slow
def test_local_trials_and_executor_jobs_have_their_own_gpus(four_gpus):
    mapped, pooled = four_gpus.python("""
        def trial(name):
            mask = os.environ["CUDA_VISIBLE_DEVICES"]
            Path(name + mask).touch()
            until(name + "0,1"); until(name + "2,3")
            return mask
        if __name__ == "__main__":
            out(remote(trial, gpus=2).map("aaa", parallelism=3))
            with Executor(P(n_gpus_per_node=2)) as pool: out(list(pool.map(trial, "bbb")))
    """)
    assert set(mapped) == set(pooled) == {"0,1", "2,3"}
