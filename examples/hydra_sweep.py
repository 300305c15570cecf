"""An ordinary Hydra app, which does not import ddpw_hpc. It looks for the minimum of a parabola.

On this machine: `python hydra_sweep.py -m hydra/launcher=ddpw lr=0.01,0.1,0.4`.
On a cluster, write `hydra/launcher=ddpw_slurm`. Afterwards, `ddpw result hydra_sweep` has a table.
"""

import logging
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore

log = logging.getLogger(__name__)


@dataclass
class Config:
    lr: float = 0.1
    steps: int = 10


ConfigStore.instance().store("config", Config)


@hydra.main(config_name="config", version_base=None)
def main(cfg):
    x = 0.0
    for _ in range(cfg.steps):
        x -= cfg.lr * 2 * (x - 3)
    loss = (x - 3) ** 2
    log.info("lr %s gives a loss of %.3g", cfg.lr, loss)
    return loss


if __name__ == "__main__":
    main()
