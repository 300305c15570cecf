"""A Hydra app whose trials each take one optimiser step."""

import hydra
import torch


@hydra.main(version_base=None)
def main(cfg):
    model = torch.nn.Linear(8, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(8)).sum().backward()
    optimiser.step()
    return cfg.x


if __name__ == "__main__":
    main()
