"""The Trainer as its caller sees it: on this machine, under preemption, and over SSH."""

import json
import re
import time

import pytest

from ..laptop import TORCH_PYTHON
from ..sandbox import REPOSITORY, eventually, outputs
from .test_trainer_ranks import add_parts

pytestmark = pytest.mark.torch

IMPORTS = """
import multiprocessing, torch
from torch.utils.data import *
from parts import *
"""

REFUSED = {
    "Trainer(max_epoch=2)": "Did you mean 'max_epochs'?",
    "Trainer(max_steps=0)": "max_steps must be a whole number, 1 or more",
    "Trainer(precision='half')": "one of fp32, bf16, fp16",
    "Trainer(gradient_clip_val=-1)": "gradient_clip_val must be a positive number",
    "Trainer(checkpoint_every='often')": "checkpoint_every must be",
    "Trainer(num_nodes=2, nodes=2)": "the same option",
    "Trainer(callbacks=[type('Late', (), {'on_train_epoch_end': print})()])": "never be called",
    "Trainer(callbacks=[3])": "no function and has no hook",
    "fit(Plain, loader)": "needs an instance of torch.nn.Module",
    "fit(torch.nn.Linear(1, 1), loader)": "Linear has no training_step",
    "fit(having(configure_optimizers=None), loader)": "no configure_optimizers",
    "fit(having(validation_step=None), loader, loader)": "no validation_step",
    "fit(Plain().requires_grad_(False), loader)": "no parameter that requires",
    "fit(Plain(), table(4))": "must be a DataLoader",
    "fit(Plain(), DataLoader([]))": "train_loader is empty",
    "fit(Plain(), loader, DataLoader([]))": "val_loader is empty",
    "fit(Plain(), DataLoader(table(3), 4, drop_last=True))": "drop_last drops its only batch",
    "fit(Plain(), DataLoader(table(9), 4, drop_last=True))": "for 2 of the 4 ranks",
    "fit(Plain(), DataLoader(ChainDataset([])))": "cannot be sharded",
    "fit(Plain(), DataLoader(table(4), sampler=itertools.cycle([0])))": "or set max_steps",
    "fit(Plain(), DataLoader(table(4), sampler=Quarter([0])))": "one of 4 parts",
    "fit(Plain(), loader, resume_from='/no/such')": "finds no checkpoint",
    "fit(Plain(), loader, resume_from='nosuchjob')": "nosuchjob",
}
FAILING = {
    "having(training_step=lambda *_: None), loader": "must return the loss",
    "having(training_step=lambda *_: torch.ones(3)), loader": "of shape [3]",
    "having(configure_optimizers=lambda _: None), loader": "must return one optimizer",
    "having(configure_optimizers=on_plateau), loader": "watches 'val_loss'",
    "Plain(), DataLoader(Stream([]))": "train_loader gave no batch",
    "Plain(), loader, DataLoader(Stream([]))": "val_loader gave no batch",
    "Plain(), DataLoader(table(4), num_workers=1, collate_fn=die)": "killed by SIGKILL",
    "Restless(), loader, resume_from=first.job": "of another model",
}
ALONE = """
import collections, dataclasses, io, itertools
from contextlib import redirect_stdout

def having(**methods): return type("Odd", (Plain,), methods)()
def die(rows): os.kill(os.getpid(), signal.SIGKILL)
def on_plateau(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return [optimizer], [torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)]
class Quarter(list): num_replicas = 4
def message(call):
    try: eval(call)
    except DdpwError as error: return str(error)

refused, failing = json.loads(sys.argv[1])
loader, fit = DataLoader(table(20), 4, shuffle=True), Trainer(accelerator="cpu", devices=4).fit
found = {"refused": [message(call) for call in refused], "queued": len(Client().jobs())}
far = Trainer(accelerator="cuda", devices=4, num_nodes=2, target="remote")
found["platform"] = repr(far.platform)

class Counter:
    calls = ()
    def on_fit_start(self, run): self.calls += ("start",)
    def on_epoch_end(self, run): self.calls += (run.metrics["step"],)
    def on_fit_end(self, run): self.calls += ("end",)
    def state_dict(self): return {"calls": self.calls}
    def load_state_dict(self, state): self.calls = state["calls"]

straight, resumed, counter = Restless(), Restless(), Counter()
first = Trainer(max_epochs=2, log_every=2, callbacks=[Counter()])
found["history"] = first.fit(Plain(), loader, loader)
found["metrics"], found["log"] = first.job.metrics(), first.job.logs()
Trainer(max_epochs=3).fit(straight, loader)
Trainer(max_epochs=2, name="part", callbacks=[Counter()]).fit(Restless(), loader)
Trainer(max_epochs=3, callbacks=[counter]).fit(resumed, loader, resume_from="part")
found["resumed"] = [bits(straight) == bits(resumed) != bits(Restless()), counter.calls]
found["failing"] = [message(f"Trainer().fit({arguments})") for arguments in failing]

Pair = collections.namedtuple("Pair", "rows name")
@dataclasses.dataclass(frozen=True)
class Box: content: object
class Movable:
    def to(self, device): return str(device)
class Nested(Plain):
    def training_step(self, batch, batch_idx):
        pair, box = batch["a"]
        found["nested"] = [pair.name, box.content, str(self.layers(pair.rows[0]).dtype)]
        found["frozen"] = [self.training, self.layers[1].training]
        return {"loss": super().training_step(pair.rows, batch_idx), "number": 3}
    def validation_step(self, batch, batch_idx):
        found["validating"] = [self.training, torch.is_grad_enabled()]
def nest(rows): return {"a": (Pair(default_collate(rows), "text"), Box([Movable()]))}
model, nested = Nested(), DataLoader(table(8), 4, collate_fn=nest)
model.layers[1].eval()
found["number"] = Trainer(precision="bf16", max_epochs=2).fit(model, nested, nested)[1]["number"]

rates = []
note = lambda run: rates.append(run.optimizer.param_groups[0]["lr"])
Trainer(max_epochs=3, callbacks=[note]).fit(having(configure_optimizers=on_plateau), loader, loader)
found["rates"] = rates
endless = DataLoader(table(4), 2, sampler=itertools.cycle(range(4)))
found["endless"] = [row["step"] for row in Trainer(max_steps=9).fit(Plain(), endless)]

class Terminal(io.StringIO):
    def isatty(self): return True
with redirect_stdout(screen := Terminal()):
    Trainer().fit(Plain(), loader)
found["screen"] = screen.getvalue()

steps = []
class Lister:
    def on_step_end(self, run): steps.append(sorted(os.listdir("timed")) if run.step > 1 else [])
    def state_dict(self): return {"path": Path("x")}
often = dict(checkpoint_every="0.000001s", log_every=1, checkpoint_dir="timed")
Trainer(**often, callbacks=[Lister()]).fit(Plain(), loader)
found["timed"] = steps[-1]
out(found)
"""


def test_one_rank_in_its_caller(here):
    found = add_parts(here).python(IMPORTS + ALONE, json.dumps([[*REFUSED], [*FAILING]]))
    for cases, messages in ((REFUSED, found["refused"]), (FAILING, found["failing"])):
        for (case, words), message in zip(cases.items(), messages, strict=True):
            assert words in (message or ""), case
    assert found["queued"] == 0
    for field in ("accelerator='cuda'", "n_gpus_per_node=4", "n_nodes=2", "target='remote'"):
        assert field in found["platform"]

    first, second = found["history"]
    assert list(first) == ["epoch", "step", "loss", "val_loss", "val_target"]
    assert found["metrics"]["val_loss"] == [[5, first["val_loss"]], [10, second["val_loss"]]]
    assert [step for step, _ in found["metrics"]["loss"]] == [2, 4, 5, 6, 8, 10]
    assert found["metrics"]["lr"][-1] == [10, 0.05]
    assert re.fullmatch(r"(epoch \d: step \d+, loss \S+, val_loss \S+, \S+ \S+\n){2}", found["log"])
    assert re.search(r"\repoch 0 \[####\.+\] batch 1/5.*\repoch 0: step 5", found["screen"])

    assert found["resumed"] == [True, ["start", 5, 10, 15, "end"]]
    assert found["nested"] == ["text", ["cpu"], "torch.bfloat16"] and found["number"] == 3
    assert found["frozen"] == [True, False] and found["validating"] == [False, False]
    assert found["rates"][0] == 0.1 > found["rates"][-1] and found["endless"] == [9]
    assert found["timed"] == ["step-3.pt", "step-4.pt"]
    assert here.last.stderr.count("this run could not be resumed") == 1


def test_making_a_trainer_imports_no_torch(here):
    assert here.python("Trainer(devices=2, precision='bf16'); out('torch' in sys.modules)") is False


PREEMPTED = """
class Model(Restless):
    def training_step(self, batch, batch_idx):
        job = context()
        self.calls = getattr(self, "calls", 0) + self.training
        if "SLURM_JOB_ID" in os.environ and job.attempt == 0 and self.calls > 42:
            if self.calls == 43:
                Path(f"running-{job.global_rank}").touch()
                until("preempted")
                for worker in multiprocessing.active_children():
                    print("worker outlived the warning:", worker.is_alive())
                    subprocess.run(["sh", "-c", f"kill {worker.pid}"])  # In the middle of a step.
                    worker.join()
                    print("worker ended with", worker.exitcode)
            time.sleep(0.5)
        return super().training_step(batch, batch_idx)

def train(platform):
    model, trainer = Model(), Trainer(platform, accelerator="cpu", devices=3, max_epochs=2)
    history = trainer.fit(model, DataLoader(Augmented(475), 4, shuffle=True, num_workers=2),
                          DataLoader(table(10), 3))
    out([bits(model), history, trainer.job.metrics(), trainer.job.explain()])

if __name__ == "__main__":
    train(P(partition="scavenge", slurm_additional_parameters={"nodelist": "n1"}))
    train(Platform())
"""


def test_workers_that_are_forked_right_after_a_collective_do_not_hang(cluster):
    epochs = add_parts(cluster).python(
        IMPORTS
        + """
if __name__ == "__main__":
    trainer = Trainer(P(hang_timeout=90), accelerator="cpu", devices=3, max_epochs=20)
    loaders = DataLoader(Augmented(12), 4, num_workers=2), DataLoader(table(10), 3)
    out(len(trainer.fit(Restless(), *loaders)))
"""
    )
    assert epochs == 20


def test_a_preempted_run_ends_bit_for_bit_like_an_uninterrupted_one(cluster):
    add_parts(cluster).script(IMPORTS + PREEMPTED)
    with open(cluster.root / "said", "w") as file:
        caller = cluster.popen("python", "main.py", stdout=file, stderr=file)
    eventually(lambda: caller.poll() is not None or len([*cluster.dir.glob("running-*")]) == 3)
    cluster.preempt()
    eventually(lambda: [*cluster.home.glob("jobs/*/launch-0/attempt-0/interruption.json")])
    time.sleep(1)
    cluster.write("preempted")
    eventually(lambda: time.sleep(1) or cluster.hurry() or caller.poll() is not None, 360)
    said = (cluster.root / "said").read_text()
    assert caller.returncode == 0, said
    preempted, straight = outputs(said)
    assert preempted[:3] == straight[:3] and len(straight[1]) == 2
    for job in cluster.jobs():
        assert "torch._dynamo" in json.loads((job / "job.json").read_text())["code"]["preload"]
    assert "preempted" in preempted[3] and said.count("worker ended with -15") == 6
    assert said.count("worker outlived the warning: True") == 6
    (saved,), (resumed,) = (
        re.findall(rf"{verb}.* at step (\d+)", said) for verb in ("saved", "resum")
    )
    assert saved == resumed and 40 < int(saved) < 80, "it was not stopped in mid-epoch"


NOTEBOOK = """
del __file__
class Model(Restless):
    def validation_step(self, batch, batch_idx):
        print("on", os.uname().nodename) if batch_idx == 0 else None
        time.sleep(0.5 * (self.dawdles and context().attempt == 0))
        return super().validation_step(batch, batch_idx)

def train(resume_from=None, **options):
    model, trainer = Model(), Trainer(**options)
    model.dawdles = "timeout_seconds" in options
    loaders = DataLoader(Augmented(40), 4, shuffle=True), DataLoader(table(200), 2)
    history = trainer.fit(model, *loaders, resume_from=resume_from)
    return trainer.job, [bits(model), history]

limited, _ = train(target="box", max_epochs=2, timeout_seconds=20, env={"OMP_NUM_THREADS": 1})
out(limited.explain())
out(train(limited, target="box", max_epochs=3, env={"OMP_NUM_THREADS": 1})[1])
torch.set_num_threads(1)
out(train(max_epochs=3)[1])
"""


def test_a_notebooks_model_outlasts_a_time_limit_over_ssh_and_is_trained_further(laptop):
    add_parts(laptop).configure(box={"interpreter": TORCH_PYTHON})
    explanation, resumed, straight = laptop.python(IMPORTS + NOTEBOOK)
    assert "Attempt 0: The task asked to be requeued" in explanation
    assert resumed == straight and len(straight[1]) == 3
    assert "on n2\nepoch 1: step 20" in laptop.last.stdout


def test_the_digits_example_reaches_its_usual_accuracy(anywhere):
    flags = ["--device", "slurm", "--n-gpus-per-node", "0", "--n-nodes", "2"]
    script = REPOSITORY / "examples/train_digits.py"
    shown = anywhere.run("python", script, *(flags if anywhere.lab else [])).stdout
    validation, test = map(float, re.findall(r"accuracy (\S+)%", shown))
    assert validation > 96 and test > 96 and "epoch 11: step 204," in shown


@pytest.mark.gpu
def test_mixed_precision_on_gpus(here):
    results = add_parts(here).python(
        IMPORTS
        + """
class Model(Restless):
    def validation_step(self, batch, batch_idx):
        kind = self.layers(batch[0]).dtype
        return {"on_gpu": batch[0].is_cuda, "halved": kind == getattr(torch, self.kind)}

def train(precision, resume_from=None, **limits):
    model = Model()
    model.kind = {"fp16": "float16", "bf16": "bfloat16"}[precision]
    trainer = Trainer(accelerator="cuda", devices=torch.cuda.device_count(), precision=precision,
                      gradient_clip_val=1, accumulate_grad_batches=2, max_epochs=8, **limits)
    loader = DataLoader(Augmented(1024), 16, shuffle=True, num_workers=2, pin_memory=True)
    history = trainer.fit(model, loader, DataLoader(table(16), 4), resume_from=resume_from)
    return trainer.job, [bits(model), history, model.layers[0].weight.device.type]

if __name__ == "__main__":
    for precision in ("fp16", "bf16"):
        out([train(precision)[1], train(precision, train(precision, max_steps=3)[0])[1]])
"""
    )
    for straight, resumed in results:
        _, history, device = straight
        assert resumed == straight and device == "cpu"
        assert history[-1]["loss"] < history[0]["loss"]
        assert history[-1]["val_on_gpu"] == history[-1]["val_halved"] == 1


def test_fit_without_numpy_says_what_to_install(here):
    error = here.python("""
        sys.modules["numpy"] = None
        failure(lambda: Trainer().fit(None, None))
    """)
    assert "The Trainer needs numpy" in error["text"] and "pip install" in error["text"]
