"""What only a real GPU can show. `make gpu-check` runs these tests."""

import json
import re
import time

import pytest

from ddpw_hpc.machine import gpu_telemetry, gpus

from ..sandbox import REPOSITORY, eventually, outputs

pytestmark = pytest.mark.gpu

SUM_ON_GPU = "import torch; out(torch.ones(3, device='cuda').sum().item())"
DDP_SCRIPT = """
import sys
forked = "torch" in sys.modules

import hashlib, json, os, pathlib
import torch, torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
inputs = torch.randn(512, 2, 8)
rows = TensorDataset(inputs, inputs.mean((1, 2)).unsqueeze(1))
worker = dict(num_workers=1, multiprocessing_context="fork", pin_memory=True)
loader = DataLoader(rows, 16, sampler=DistributedSampler(rows), **worker)
layers = nn.Conv1d(2, 8, 3), nn.Tanh(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(48, 1)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
for x, y in loader:
    loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())
ranks = torch.ones(1, device=device)
dist.all_reduce(ranks)
weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy().tobytes()
bits = hashlib.sha256(weights).hexdigest()
found = dict(forked=forked, ranks=ranks.item(), losses=losses, bits=bits)
pathlib.Path(f"{sys.argv[1]}-{dist.get_rank()}.json").write_text(json.dumps(found))
dist.destroy_process_group()
"""


@pytest.fixture
def count():
    """How many GPUs to use. A second one adds traffic between ranks, and more add only time."""
    return min(len(gpus.visible()), 2)


@pytest.fixture
def load():
    """A function that reads the first GPU's utilisation."""
    readings = gpu_telemetry.readings()
    if not readings or readings[0].utilisation is None:
        pytest.skip("the driver does not report this GPU's utilisation, as under MIG")
    return lambda: gpu_telemetry.readings()[0].utilisation


def batch_log(sandbox):
    return (sandbox.jobs()[-1] / "launch-0/batch.log").read_text()


def test_a_forked_start_with_nccl_gives_the_same_weights_as_torchrun(here, count):
    here.write("train.py", DDP_SCRIPT)
    here.env["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # cuBLAS needs it to be deterministic.
    here.ddpw("run", "--gpus", count, "train.py", "ours")
    torchrun = ["python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    here.run(*torchrun, f"--nproc-per-node={count}", "train.py", "theirs")
    ours, theirs = (
        [json.loads((here.dir / f"{who}-{rank}.json").read_text()) for rank in range(count)]
        for who in ("ours", "theirs")
    )
    assert all(rank.pop("forked") for rank in ours), f"the ranks were not forked. {batch_log(here)}"
    assert not any(rank.pop("forked") for rank in theirs)
    assert ours == theirs
    assert {(rank["ranks"], rank["bits"]) for rank in ours} == {(count, ours[0]["bits"])}


def test_nccl_for_gpu_tensors_and_gloo_for_cpu_tensors(here):
    count, results = here.python("""
        import torch
        from ddpw_hpc import functional as DF

        def task(local_rank):
            model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
            model = DF.to(model, local_rank)
            model(torch.rand(4, 2, device="cuda")).sum().backward()
            on_gpu, on_cpu = torch.ones(1, device="cuda"), torch.ones(1)
            torch.distributed.all_reduce(on_gpu); torch.distributed.all_reduce(on_cpu)
            nccl = "nccl" in torch.distributed.get_backend_config()
            return [on_gpu.item(), on_cpu.item(), torch.cuda.current_device(), nccl]

        if __name__ == "__main__":
            count = torch.cuda.device_count()
            out(count); out(Wrapper(P(n_gpus_per_node=count)).submit(task).results())
    """)
    assert results == [[count, count, rank, True] for rank in range(count)]


def test_two_forked_ranks_share_one_gpu(here):
    here.script(SUM_ON_GPU)
    here.ddpw("run", "--name", "shared", "--gpus", "1", "--procs", "2", "main.py")
    assert [outputs(log) for log in here.json("logs", "shared").values()] == [3, 3]
    assert "fresh interpreters" not in batch_log(here), batch_log(here)


def test_the_status_shows_the_gpus_memory(here, load):
    here.script("import torch; held = torch.ones(2**26, device='cuda'); until('seen')")
    job = here.submit("--gpus", "1", "main.py")

    def has_been_sampled():  # Samples are rare where the driver is slow to answer.
        status = here.json("status", job)
        assert status["state"] in ("pending", "running"), status
        return any((usage["gpu_peak_memory"] or 0) >= 2**28 for usage in status["usage"])

    eventually(has_been_sampled)
    here.write("seen")
    (usage,) = here.wait(job)["usage"]
    assert 2**28 <= usage["gpu_peak_memory"] <= usage["gpu_total_memory"]


def test_a_preload_that_starts_cuda_gets_fresh_interpreters(here):
    here.write("../site-packages/eager.py", "import torch; torch.zeros(1, device='cuda')")
    here.script(SUM_ON_GPU)
    library = {"PYTHONPATH": str(here.root / "site-packages")}
    done = here.ddpw("run", "--gpus", "1", "--set", "preload=eager", "main.py", env=library)
    assert outputs(done.stdout) == 3 and "has started CUDA" in batch_log(here)


def test_a_cuda_result_is_read_without_cuda(here):
    job = here.python("""
        import torch
        def task():
            return {"sum": torch.ones(2, device="cuda"), "model": torch.nn.Linear(1, 1).cuda()}
        if __name__ == "__main__": out(Wrapper(P(device="gpu")).submit(task).id)
    """)
    source = f"r = Job.load({job!r}).result(); out([r['sum'].device, r['model'].weight.device])"
    assert here.python(source, name="read.py", env={"CUDA_VISIBLE_DEVICES": ""}) == ["cpu", "cpu"]


def test_cuda_out_of_memory_is_explained(here):
    here.write("task.py", "import torch; torch.empty(2**42, device='cuda')")
    assert "Try a smaller batch" in here.ddpw("run", "--gpus", "1", "task.py", code=1).stderr


KEEPING = """
        import torch
        from ddpw_hpc.keepalive import CudaGPUController
        def wait_for_memory():
            deadline = time.monotonic() + 30
            while not torch.cuda.memory_allocated(0) and time.monotonic() < deadline:
                time.sleep(0.05)
"""


def test_keep_alive_holds_memory_and_frees_it(here):
    held, left = here.python(
        KEEPING
        + """
        with CudaGPUController(0, vram_to_keep="1GiB", busy_threshold=-1):
            wait_for_memory()
            out(torch.cuda.memory_reserved(0))
        out(torch.cuda.memory_reserved(0))
    """
    )
    assert held >= 2**30 and left == 0


def test_keep_alive_backs_off_under_load_and_holds_once_it_has_passed(here, load):
    if not any(time.sleep(0.5) or load() <= 25 for _ in range(10)):
        pytest.skip("another program keeps the GPU busy")
    here.write(
        "load.py",
        """
        import pathlib, torch
        x = torch.rand(8192, 8192, device="cuda")
        while True:
            (x @ x).sum().item()
            pathlib.Path("loaded").touch()
        """,
    )
    under_load, afterwards = here.python(
        KEEPING
        + """
        import atexit
        load = subprocess.Popen([sys.executable, "load.py"])
        atexit.register(load.kill)
        while not os.path.exists("loaded"):
            assert load.poll() is None, "the load has ended"
            time.sleep(0.05)
        time.sleep(3)
        with CudaGPUController(0, vram_to_keep="64MiB", interval=0.2):
            time.sleep(3); out(torch.cuda.memory_allocated(0))
            load.kill(); wait_for_memory(); out(torch.cuda.memory_allocated(0))
    """
    )
    assert under_load == 0 and afterwards == 2**26


def test_keep_alive_in_a_task_holds_its_gpu_and_is_reported(here):
    here.script(
        KEEPING
        + """
        with context().keep_alive(vram_to_keep="64MiB", busy_threshold=-1):
            wait_for_memory(); time.sleep(0.5); out(torch.cuda.memory_allocated(0))
        out(torch.cuda.memory_allocated(0))
    """
    )
    assert outputs(here.ddpw("run", "--name", "kept", "--gpus", "1", "main.py").stdout) == [
        2**26,
        0,
    ]
    assert here.json("status", "kept")["held_gpu_seconds"]["task"] > 0


def test_32_small_trials_with_8_on_a_gpu_against_one_at_a_time(here, record_property):
    """The times are reported and not judged. What is checked is that packing changes no result."""
    alone, packed = here.python("""
        import torch
        def trial(seed):
            torch.manual_seed(seed)
            layers = torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
            model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(256, 32).cuda()
            optimiser, start = torch.optim.SGD(model.parameters(), lr=0.01), time.time()
            for _ in range(500):
                optimiser.zero_grad()
                (loss := (model(x) - x[:, :1]).square().mean()).backward()
                optimiser.step()
            return loss.item(), start, time.time()
        if __name__ == "__main__":
            for each in (1, 8):
                start, where = time.monotonic(), P(n_gpus_per_node=1, trials_per_gpu=each)
                losses, starts, ends = zip(*remote(trial, platform=where).map(range(32), each))
                most = max(sum(a <= now < b for a, b in zip(starts, ends)) for now in starts)
                out(dict(losses=losses, at_once=most, seconds=time.monotonic() - start))
    """)
    assert packed["losses"] == pytest.approx(alone["losses"], rel=1e-5)
    assert alone["at_once"] == 1 and 1 < packed["at_once"] <= 8
    ours, theirs = packed["seconds"], alone["seconds"]
    record_property(
        "figures", f"{ours:.1f} s against {theirs:.1f} s, a ratio of {ours / theirs:.2f}"
    )


def run_example(sandbox, name, count):
    """Each rank's log, once it is clear that every rank has computed on a GPU of its own."""
    check = """
print("OUT", [n for n in range(torch.cuda.device_count()) if torch.cuda.max_memory_allocated(n)])
"""
    sandbox.write(name, (REPOSITORY / "examples" / name).read_text() + check)
    sandbox.ddpw("run", "--name", "example", "--gpus", count, name, env={"HF_HUB_OFFLINE": "1"})
    logs = sandbox.json("logs", "example")
    logs = [logs[str(rank)] for rank in range(count)]
    for rank, log in enumerate(logs):
        assert rank in outputs(log), f"rank {rank} has not used GPU {rank}"
    return logs


def assert_fitted(logs):
    for rank, log in enumerate(logs):
        assert f"rank {rank} of {len(logs)}: {80 // len(logs)} steps" in log
        assert float(re.search(r"weights sum to (\S+)", log)[1]) == pytest.approx(4, abs=0.01)


def test_the_example_for_lightning(here, count):
    assert_fitted(run_example(here, "train_lightning.py", count))


def test_the_example_for_accelerate(here, count):
    assert_fitted(run_example(here, "train_accelerate.py", count))


def test_the_example_for_fsdp2(here, count):
    for rank, log in enumerate(run_example(here, "train_fsdp2.py", count)):
        assert f"rank {rank} of {count}: holds {64 // count} of 64 rows" in log
        assert float(re.search(r"rows, loss (\S+)", log)[1]) < 1  # It starts at about 4.
    assert len(list(here.jobs()[0].rglob("model/*.distcp"))) == count


def test_the_example_for_ddp(here, count):
    example = REPOSITORY / "examples/train_ddp.py"
    done = here.run("python", example, "--epochs", "3", "--n-gpus-per-node", count)
    first, _, last = map(float, re.findall(r"epoch \d: loss (\S+)", done.stdout))
    assert last < first * 0.75
    assert "(cuda, local)" in done.stderr


def test_the_example_for_ray(here):
    on_gpu = """
@ray.remote(num_gpus=1)
def add():
    import torch
    return torch.ones(3, device="cuda").sum().item()
print("OUT", ray.get(add.remote()))
"""
    here.write("tasks.py", (REPOSITORY / "examples/ray_tasks.py").read_text() + on_gpu)
    shown = here.ddpw("run", "--engine", "ray", "--gpus", "1", "--cpus", "2", "tasks.py").stdout
    assert "pi is about 3.1" in shown and outputs(shown) == 3
