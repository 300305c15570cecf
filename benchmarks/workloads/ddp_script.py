"""One DDP step. Then `hold` waits to be measured, and `rate` prints steps per second."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def one_step():
    network = torch.nn.Sequential(
        torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)
    )
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimiser, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.randn(512, 256)

    def step():
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()

    step()
    return step


if __name__ == "__main__":
    dist.init_process_group("gloo")
    step = one_step()
    if "hold" in sys.argv:
        (held := Path(f"held{dist.get_rank()}")).touch()
        while held.exists():
            time.sleep(0.1)
    if "rate" in sys.argv:
        start = time.perf_counter()
        for _ in range(1500):
            step()
        if dist.get_rank() == 0:
            print(1500 / (time.perf_counter() - start))
        time.sleep(0.5)  # Gloo's threads, if still busy, abort an interpreter that is ending.
    dist.destroy_process_group()
