"""Models and data for the Trainer's tests. It is copied into their projects as `parts.py`."""

import hashlib
import random

import numpy
import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset, get_worker_info


def table(size, seed=0):
    inputs = torch.randn(size, 5, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())


class Plain(nn.Module):
    """Nothing in it depends on how a batch is divided."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 1))

    def training_step(self, batch, batch_idx):
        return nn.functional.mse_loss(self.layers(batch[0]).float(), batch[1])

    def validation_step(self, batch, batch_idx):
        return {"loss": self.training_step(batch, batch_idx), "target": batch[1].mean()}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)


class Restless(Plain):
    """It has every kind of state that a checkpoint must hold, and draws from every generator."""

    def __init__(self):
        super().__init__()
        hidden = (nn.Linear(5, 32), nn.BatchNorm1d(32), nn.Dropout(0.3), nn.Tanh())
        self.layers = nn.Sequential(*hidden, nn.Linear(32, 1))

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * (1 + random.random() + numpy.random.rand())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: numpy.exp(-n / 50))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }


def augmented(inputs, target):
    return inputs + 0.1 * (torch.randn(5) + random.random() + numpy.random.rand()), target


class Augmented(Dataset):
    def __init__(self, size):
        self.rows = table(size)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return augmented(*self.rows[index])


class Stream(IterableDataset):
    """Its shards have different lengths."""

    def __init__(self, sizes, noisy=False, first=0):
        self.sizes, self.noisy, self.first = sizes, noisy, first

    def shard(self, num_shards, index):
        return Stream(self.sizes[index : index + 1], self.noisy, index)

    def __iter__(self):
        worker = get_worker_info()
        rows = [row for n, size in enumerate(self.sizes, self.first) for row in table(size, n)]
        for row in rows[worker.id :: worker.num_workers] if worker else rows:
            yield augmented(*row) if self.noisy else row


class Reshuffled:
    """A batch sampler with a generator of its own, and batches of several sizes."""

    def __init__(self, size):
        self.order, self.random = list(range(size)), random.Random(0)

    def __len__(self):
        return 2 * len(self.order) // 7

    def __iter__(self):
        self.random.shuffle(self.order)
        for first in range(0, len(self.order), 7):
            yield self.order[first : first + 2]
            yield self.order[first + 2 : first + 7]


def bits(model):
    tensors = (tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(b"".join(tensors)).hexdigest()


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).tolist()
