"""Training scripts that know nothing of resuming, with every source of chance that they can have.

Each defines `train(variant, each_step, callbacks)`, and returns what must not depend on whether it
was interrupted.
"""

HUGGING_FACE = """
import hashlib, torch
from transformers import (
    EarlyStoppingCallback, GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback,
    TrainingArguments, set_seed,
)

def train(variant, each_step, callbacks=(), folder="out", start=None):
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(
        vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    ))
    data = [{"input_ids": text, "labels": text} for text in torch.randint(16, (40, 8))]
    class Watch(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs): each_step(state.global_step)
    callbacks = [Watch(), *callbacks]
    options = dict(max_steps=7, save_strategy="no", per_device_train_batch_size=7)
    if variant == "long":
        options = dict(
            max_steps=200, save_steps=30, per_device_train_batch_size=2, save_total_limit=1,
            enable_jit_checkpoint=True, dataloader_num_workers=1,
        )
    if variant == "best":  # No evaluation counts as better, so it stops at step 6.
        callbacks.append(EarlyStoppingCallback(2, 100.0))
        options |= dict(
            save_strategy="steps", eval_strategy="steps", save_steps=2, eval_steps=2,
            load_best_model_at_end=True, greater_is_better=True, metric_for_best_model="loss",
            save_total_limit=1, save_only_model=True,
        )
    arguments = TrainingArguments(
        folder, learning_rate=0.01, gradient_accumulation_steps=2, logging_steps=1, use_cpu=True,
        disable_tqdm=True, **options,
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=start)
    weights = repr([p.tolist() for p in model.parameters()])
    return [trainer.state.global_step, hashlib.sha1(weights.encode()).hexdigest()]
"""

LIGHTNING = """
import hashlib, os, random, torch
import lightning.pytorch as L
from torch.utils.data import DataLoader, Dataset, IterableDataset

class Noisy(Dataset):
    def __len__(self): return 12
    def __getitem__(self, index): return torch.arange(4.0) * index / 12 + random.random()

class Stream(IterableDataset):
    def __iter__(self): return iter(torch.rand(12, 4))

class Counting:
    at = 0
    def __iter__(self):
        while True:
            self.at += 1
            yield torch.full((2, 4), self.at / 10)
    def state_dict(self): return {"at": self.at}
    def load_state_dict(self, state): self.at = state["at"]
    def __len__(self): return 100

class Net(L.LightningModule):
    def __init__(self, each_step):
        super().__init__()
        self.each_step = each_step
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
    def training_step(self, x):
        loss = (self.layers(x) - 1).square().mean()
        self.log("loss", loss)
        return loss
    def validation_step(self, x): self.log("val_loss", self.layers(x).mean(), sync_dist=True)
    def on_train_batch_end(self, *_): self.each_step(self.global_step)
    def configure_optimizers(self):
        optimiser = torch.optim.Adam(self.parameters(), 0.05)
        return [optimiser], [torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.9)]

def train(variant, each_step, callbacks=(), folder="out", start=None):
    L.seed_everything(0)
    model, data, callbacks = Net(each_step), torch.rand(40, 4), list(callbacks)
    options = dict(max_epochs=2)
    loader = {
        "long": DataLoader(data, 2, shuffle=True, num_workers=1),
        "shuffled": DataLoader(Noisy(), 4, shuffle=True),
        "best": DataLoader(data, 7, shuffle=True, num_workers=1, persistent_workers=True),
        "reloaded": DataLoader(Noisy(), 4, shuffle=True),
        "stream": DataLoader(Stream(), 4),
        "stateful": Counting(),
        "iterator": iter(DataLoader(data, 4)),
    }[variant]
    if variant == "long":
        options = dict(max_steps=200)
        callbacks.append(L.callbacks.ModelCheckpoint(every_n_train_steps=30))
    if variant == "reloaded":
        options["reload_dataloaders_every_n_epochs"] = 1
    if variant in ("stateful", "iterator"):
        options = dict(max_steps=3)
    if variant == "best":
        options = dict(max_epochs=9, accumulate_grad_batches=2, val_check_interval=3)
        callbacks.append(L.callbacks.ModelCheckpoint(monitor="val_loss"))
        callbacks.append(L.callbacks.EarlyStopping("val_loss", min_delta=100, patience=3))
    trainer = L.Trainer(
        default_root_dir=folder, callbacks=callbacks, log_every_n_steps=1,
        enable_progress_bar=False, enable_model_summary=False, **options,
    )
    trainer.fit(model, loader, DataLoader(data, 20), ckpt_path=start)
    weights = repr([p.tolist() for p in model.parameters()])
    best = os.path.basename(trainer.checkpoint_callback.best_model_path) * (variant == "best")
    return [trainer.global_step, hashlib.sha1(weights.encode()).hexdigest(), best]
"""
