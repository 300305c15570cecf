"""Fit a small network with DDP: on this machine's GPUs if it has any, otherwise on four CPU ranks.

Try it on a cluster with `python train_ddp.py --device slurm --n-nodes 2 --n-gpus-per-node 4`.
"""

import argparse

import torch
from torch.utils.data import DataLoader, TensorDataset

from ddpw_hpc import Platform, Wrapper, context, functional
from ddpw_hpc.argparser import inject_platform_args


def train(epochs, *, global_rank, local_rank, platform):
    # Every rank has the same seed, so all draw the same data and the same first weights.
    inputs = torch.randn(2048, 8)
    dataset = TensorDataset(inputs, torch.sin(inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3])
    sampler = functional.get_dataset_sampler(dataset, global_rank, platform)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler)
    network = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    model = functional.to(network, local_rank)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    device, losses = context().device, []
    for epoch in range(epochs):
        if sampler:
            sampler.set_epoch(epoch)
        total = torch.zeros(1, device=device)
        for x, y in loader:
            loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        torch.distributed.all_reduce(total)
        losses.append(total.item() / len(loader) / platform.world_size)
        if global_rank == 0:
            print(f"epoch {epoch}: loss {losses[-1]:.4f}")
    return losses


if __name__ == "__main__":
    parser = inject_platform_args(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    platform = Platform.from_args(args)
    if args.platform_device == "auto" and args.platform_n_gpus_per_node is None:
        platform = platform.replace(n_gpus_per_node=torch.cuda.device_count())
    if platform.n_gpus_per_node == 0:
        platform = platform.replace(n_procs_per_node=4)
    losses = Wrapper(platform).run(train, args.epochs)
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f} on {platform.world_size} ranks.")
