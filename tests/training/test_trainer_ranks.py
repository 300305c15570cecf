"""The Trainer's arithmetic and its checkpoints. One job of four ranks runs every case."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from ..sandbox import Sandbox

pytestmark = pytest.mark.torch

SCRIPT = """
launch(accelerator="cpu", devices=4)
out_of_the_box = "torch._dynamo" in sys.modules

import itertools, multiprocessing, shutil
import torch, torch.distributed as dist
from torch.utils.data import *
from parts import *

RANK, found = context().global_rank, {"preloaded": out_of_the_box}

def by_hand(epochs, validation, clip=None):
    # One process, with no help from the Trainer. `epochs` holds each epoch's global batches.
    model, rows = Plain(), []
    optimizer, scheduler = model.configure_optimizers()
    for batches in epochs:
        losses = []
        for batch in batches:
            loss = model.training_step(batch, 0)
            losses += [loss.item()] * len(batch[0])
            loss.backward()
            if clip: torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step(); optimizer.zero_grad()
        scheduler.step()
        checked = model.validation_step(validation.tensors, 0).values()
        rows += [sum(losses) / len(losses), *(value.item() for value in checked)]
    return flat(model) + rows

def compare(name, loader, epochs, **options):
    model, validation = Plain(), table(19, 9)
    trainer = Trainer(max_epochs=2, seed=1, **options)
    history = trainer.fit(model, loader, DataLoader(validation, 3))
    rows = [row[key] for row in history for key in ("loss", "val_loss", "val_target")]
    found[name] = flat(model) + rows, by_hand(epochs, validation, options.get("gradient_clip_val"))

def cut(dataset, indices, size):
    indices = list(indices)
    return [dataset[indices[first : first + size]] for first in range(0, len(indices), size)]

data = table(77)
compare("uneven", DataLoader(data, 4), [cut(data, range(77), 16)] * 2)
compare("one sample over", DataLoader(table(33), 4), [cut(table(33), range(33), 16)] * 2)
compare("fewer batches than ranks", DataLoader(table(5), 4), [[table(5).tensors]] * 2)
compare("drop_last", DataLoader(data, 4, drop_last=True), [cut(data, range(64), 16)] * 2)
compare("accumulated and clipped", DataLoader(data, 4), [cut(data, range(77), 48)] * 2,
        accumulate_grad_batches=3, gradient_clip_val=0.2)
whole = DistributedSampler(data, 1, 0)
compare("DistributedSampler", DataLoader(data, 4, sampler=DistributedSampler(data, 4, RANK)),
        [whole.set_epoch(epoch) or cut(data, whole, 16) for epoch in range(2)])
twin = Reshuffled(77)
compare("batch sampler", DataLoader(data, batch_sampler=Reshuffled(77)),
        [cut(data, itertools.chain(*twin), 14) for _ in range(2)])
compare("no automatic batches", DataLoader(data, None, sampler=BatchSampler(range(77), 4, False)),
        [cut(data, range(77), 16)] * 2)
shards = [table(size, n) for n, size in enumerate([19, 3, 8, 10])]
steps = [[torch.cat(part) for part in zip(*(s[n : n + 8] for s in shards))] for n in (0, 8, 16)]
compare("stream", DataLoader(Stream([19, 3, 8, 10]), 4), [steps] * 2, accumulate_grad_batches=2)

class Watched(Plain):
    def training_step(self, batch, batch_idx):
        seen[-1] += batch[1].flatten().tolist()
        if batch_idx % 2 and not grads:
            grads.append(self.layers[0].bias.grad.tolist())
        draws.append(torch.rand(()).item())
        return super().training_step(batch, batch_idx)
seen, grads, draws = [[]], [], []
Trainer(max_epochs=2, accumulate_grad_batches=2, callbacks=[lambda run: seen.append([])]).fit(
    Watched(), DataLoader(table(64), 4, shuffle=True))
found["watched"] = [None] * 4
dist.all_gather_object(found["watched"], [seen[:2], grads[0], draws[0]])

class At:
    def __init__(self, step, action): self.step, self.action = step, action
    def on_step_end(self, run):
        if run.step == self.step: self.action(run)

def train(folder, loader, *callbacks, resume_from=None, **options):
    # Epochs have 5 steps, so this leaves step-6.pt and step-10.pt.
    options = dict(max_epochs=2, seed=1, checkpoint_every=6, log_every=4) | options
    model, trainer = Restless(), Trainer(checkpoint_dir=folder, callbacks=callbacks, **options)
    history = trainer.fit(model, loader(), DataLoader(Augmented(10), 3), resume_from=resume_from)
    return [bits(model), history]

def terminate_workers():
    for worker in multiprocessing.active_children():
        subprocess.run(["sh", "-c", f"kill {worker.pid}"])  # Torch excuses its own parent's.
        worker.join()

LOADERS = {
    "shuffled": lambda: DataLoader(Augmented(70), 4, shuffle=True),
    "workers": lambda: DataLoader(Augmented(70), 4, True, num_workers=1, persistent_workers=True),
    "own generator": lambda: DataLoader(Augmented(70), 4, True, generator=torch.Generator()),
    "own sampler": lambda: DataLoader(Augmented(70), batch_sampler=Reshuffled(70)),
    "noisy stream": lambda: DataLoader(Stream([20, 4, 8, 10], True), 4),
    "stream in workers": lambda: DataLoader(Stream([20, 4, 8, 10], True), 4, num_workers=1),
}
for name, loader in LOADERS.items():
    term = At(7, lambda run: RANK == 0 and terminate_workers())
    found[name] = [train(name, loader), train(None, loader, term, resume_from=f"{name}/step-6.pt")]

loader, straight = LOADERS["shuffled"], found["shuffled"][0]
half = dict(precision="fp16", accumulate_grad_batches=2, gradient_clip_val=1, checkpoint_every=2)
found["fp16"] = [train("fp16", loader, **half),
                 train(None, loader, resume_from="fp16/step-4.pt", **half)]
short = train("short", loader, max_steps=7)
found["extended"] = [straight, train("long", loader, resume_from="short", checkpoint_every=1)]
found["finished"] = [short, train("short", loader, max_steps=7)]
found["short"] = short[1]
stop = At(7, lambda run: RANK == 2 and run.stop())
found["stopped"] = train(None, loader, stop, resume_from="shuffled/step-6.pt")[1]
found["other batches"] = train(None, lambda: DataLoader(table(70), 9), resume_from="short")[1]

for name, damage in [("cut short", lambda old: old[:2000]),
                     ("one bit", lambda old: old[:300] + bytes([old[300] ^ 1]) + old[301:])]:
    if RANK == 0:
        file = Path(shutil.copytree("shuffled", name), "step-10.pt")
        file.write_bytes(damage(file.read_bytes()))
    found[name] = [straight, train(name, loader)]

Trainer(accelerator="cpu", devices=2).fit(model := Restless(), loader())
found["same on all ranks"] = [None] * 4
dist.all_gather_object(found["same on all ranks"], bits(model))
if RANK == 0:
    saved = torch.load("fp16/step-6.pt", weights_only=True)
    found["saved"] = [list(saved), len(saved["ranks"]), list(saved["scaler"]), os.listdir("long")]
    Path("found.json").write_text(json.dumps(found))
"""


def add_parts(box):
    shutil.copy(Path(__file__).with_name("trainer_parts.py"), box.dir / "parts.py")
    return box


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with closing(add_parts(Sandbox(tmp_path_factory.mktemp("ranks")))) as box:
        box.python(SCRIPT)
        extra = {"said": box.last.stdout, "jobs": len(box.jobs())}
        yield json.loads((box.dir / "found.json").read_text()) | extra


# One test, as workers that shared the cases among them would each run the job.
def test_four_ranks(found):
    match_one_process(found)
    see_each_sample_once(found)
    resume_bit_for_bit(found)
    end_where_they_are_told(found)
    train_in_place(found)


def match_one_process(found):
    cases = ["uneven", "one sample over", "fewer batches than ranks", "drop_last", "stream"]
    cases += ["accumulated and clipped", "DistributedSampler", "batch sampler"]
    for case in (*cases, "no automatic batches"):
        ours, by_hand = found[case]
        assert ours == pytest.approx(by_hand, abs=2e-6), case


def see_each_sample_once(found):
    seen, gradients, draws = zip(*found["watched"], strict=True)
    first, second = ([value for own in seen for value in own[epoch]] for epoch in range(2))
    assert len(set(first)) == len(first) == 64
    assert sorted(first) == sorted(second) and first != second
    assert len({tuple(own) for own in gradients}) == 4, "a micro-step was synchronised"
    assert len(set(draws)) == 4, "ranks would share their dropout masks"


def resume_bit_for_bit(found):
    cases = ["shuffled", "workers", "own generator", "own sampler", "noisy stream", "fp16"]
    for case in (*cases, "stream in workers", "extended", "finished", "cut short", "one bit"):
        straight, resumed = found[case]
        assert straight and resumed == straight, case
    said = found["said"]
    assert "resuming from shuffled/step-6.pt" in said
    assert said.count("[rank 0] ddpw: the DataLoader's workers were terminated") == 2
    for case in ("cut short", "one bit"):
        assert f"warning: the checkpoint {case}/step-10.pt is damaged" in said
        assert f"resuming from {case}/step-6.pt" in said
    keys, ranks, scaler, files = found["saved"]
    assert {"model", "optimizer", "scheduler", "scaler", "epoch", "batch"} <= {*keys}
    assert ranks == 4 and "scale" in scaler and sorted(files) == ["step-10.pt", "step-9.pt"]


def end_where_they_are_told(found):
    assert [(row["epoch"], row["step"]) for row in found["short"]] == [(0, 5), (1, 7)]
    assert found["stopped"] == found["short"]
    assert [row["step"] for row in found["other batches"]] == [5, 9]
    assert "so epoch 1 begins again" in found["said"]


def train_in_place(found):
    assert found["jobs"] == 1 and found["preloaded"]
    assert len(set(found["same on all ranks"])) == 1
    assert found["said"].count("on 4 ranks (cpu), and not on the Trainer's 2") == 1
