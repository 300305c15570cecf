"""What only a real GPU can show. Run with `pytest -m gpu`."""

import pytest

pytestmark = pytest.mark.gpu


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


def test_forked_ranks_open_the_device(here):
    here.write("task.py", "import torch; print(torch.ones(3, device='cuda').sum().item())")
    job = here.submit("--gpus", "1", "--procs", "2", "task.py")
    status = here.wait(job)
    assert here.json("logs", job) == {"0": "3.0\n", "1": "3.0\n"}
    assert "fresh interpreters" not in (here.home / "jobs" / job / "launch-0/batch.log").read_text()
    assert status["usage"][0]["gpu_total_memory"] > 0


def test_a_preload_that_starts_cuda_gets_fresh_interpreters(here):
    here.write("../site-packages/eager.py", "import torch; torch.zeros(1, device='cuda')")
    here.write("task.py", "import torch; print(torch.ones(3, device='cuda').sum().item())")
    library = {"PYTHONPATH": str(here.root / "site-packages")}
    assert (
        here.ddpw("run", "--gpus", "1", "--set", "preload=eager", "task.py", env=library).stdout
        == "3.0\n"
    )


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


def test_keep_alive_holds_memory_and_frees_it(here):
    held, left = here.python("""
        import torch
        from ddpw_hpc.keepalive import CudaGPUController
        with CudaGPUController(0, vram_to_keep="1GiB", busy_threshold=-1):
            while not torch.cuda.memory_allocated(0): time.sleep(0.05)
            out(torch.cuda.memory_reserved(0))
        out(torch.cuda.memory_reserved(0))
    """)
    assert held >= 2**30 and left == 0


def test_keep_alive_backs_off_under_load_and_holds_once_it_has_passed(here):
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
    under_load, afterwards = here.python("""
        import torch
        from ddpw_hpc.keepalive import CudaGPUController
        load = subprocess.Popen([sys.executable, "load.py"])
        until("loaded"); time.sleep(3)
        with CudaGPUController(0, vram_to_keep="64MiB", interval=0.2):
            time.sleep(3); out(torch.cuda.memory_allocated(0))
            load.kill(); time.sleep(6); out(torch.cuda.memory_allocated(0))
    """)
    assert under_load == 0 and afterwards == 2**26
