"""The tiny task that `ddpw doctor` runs on each rank."""

from __future__ import annotations

import os
import sys
import time
from datetime import timedelta
from typing import Any

from ..machine import processes

_MEGABYTES, _ROUNDS = 16, 3


def examine() -> dict[str, Any]:
    """Test torch, the GPU, the rendezvous and an all-reduce, and return what this rank found.

    The first check that fails ends the examination, and its error is returned under "failed".
    """
    found: dict[str, Any] = {
        "host": processes.host(),
        "interpreter": f"Python {sys.version.split()[0]} at {sys.executable}",
    }
    step = "torch"
    try:
        import torch
        import torch.distributed as dist

        found[step] = f"torch {torch.__version__}"
        step, device = "GPUs", torch.device(os.environ["DDPW_DEVICE"])
        if device.type == "cuda":
            torch.cuda.set_device(device)
        data = torch.ones(_MEGABYTES * 10**6 // 4, device=device)
        found[step] = torch.cuda.get_device_name() if device.type == "cuda" else "none asked for"
        step = "rendezvous"
        dist.init_process_group(os.environ["DDPW_COMM_BACKEND"], timeout=timedelta(seconds=90))
        ranks = dist.get_world_size()
        found[step] = f"{ranks} ranks met at {os.environ['MASTER_ADDR']}"
        step = "all-reduce"
        dist.all_reduce(data)  # The first one also sets up connections, so it is not timed.
        if data[0].item() != ranks:
            raise ArithmeticError(f"{ranks} ones added up to {data[0].item()}")
        start = time.perf_counter()
        for _ in range(_ROUNDS):
            dist.all_reduce(data)
        data[0].item()  # Waits for the GPU.
        found[step] = f"{_MEGABYTES * _ROUNDS / (time.perf_counter() - start):,.0f} MB/s"
        dist.destroy_process_group()
    except Exception as error:
        found["failed"] = step, f"{type(error).__name__}: {error}"
    return found
