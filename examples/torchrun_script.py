"""A torchrun script that knows nothing of ddpw_hpc: `ddpw run --procs 4 torchrun_script.py`."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(4, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.full((2, 4), float(dist.get_rank()))).sum().backward()
optimiser.step()
print(
    f"rank {dist.get_rank()} of {dist.get_world_size()} has gradient "
    f"{model.module.weight.grad[0, 0]}"
)
dist.destroy_process_group()
