"""One DDP step in a function: `ddp_function.py LAUNCHER RANKS`. Prints the launch's seconds."""

import socket
import sys
import time

import torch
import torch.distributed as dist
from ddp_script import one_step


def task():
    one_step()
    return dist.get_world_size()


def spawned(rank, ranks, port):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=ranks)
    task()
    dist.destroy_process_group()


def submitted():
    import submitit

    submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    dist.init_process_group("gloo")
    size = task()
    dist.destroy_process_group()
    return size


if __name__ == "__main__":
    launcher, ranks, start = sys.argv[1], int(sys.argv[2]), time.perf_counter()
    if launcher == "spawn":
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torch.multiprocessing.spawn(spawned, (ranks, port), ranks)
    elif launcher == "submitit":
        import submitit

        executor = submitit.SlurmExecutor("logs")
        executor.update_parameters(
            nodes=2, ntasks_per_node=ranks, setup=["export OMP_NUM_THREADS=1"]
        )
        assert executor.submit(submitted).results()[0] == 2 * ranks
    else:
        from ddpw_hpc import Platform, wrapper

        where = {"target": "slurm", "n_nodes": 2} if launcher == "slurm" else {}
        platform = Platform(n_procs_per_node=ranks, **where)
        assert wrapper(platform)(task)().result() == platform.world_size
    print(time.perf_counter() - start)
