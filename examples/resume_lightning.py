"""A regression that outlasts time limits: `ddpw run --auto-resume resume_lightning.py`.

It is an ordinary Lightning script, which knows nothing of ddpw.
"""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        x, y = batch
        loss = torch.nn.functional.mse_loss(self.layer(x), y)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.2)


L.seed_everything(0)
x = torch.randn(256, 4)
loader = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=16, shuffle=True)
model = Regression()
L.Trainer(max_epochs=5, log_every_n_steps=4, enable_progress_bar=False).fit(model, loader)
print(f"The weights sum to {model.layer.weight.sum():.3f}.")
