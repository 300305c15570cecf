"""Has a release store jobs and a checkpoint, for `test_stored_jobs.py` to use in later releases.

Run it on the lab's login node, as `PYTHONPATH=RELEASE python record_jobs.py ARCHIVE`, with
`/home/user/venv` as its environment. The archive holds `/home/user`, less that environment and the
copies of other projects' libraries.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

USER = Path("/home/user")

PROGRAM = """\
import os
import sys

import shapes
from ddpw_hpc import Platform, Retry, context, remote, wrapper


class Refusal(Exception):
    pass


def need_permit():
    if not os.path.exists("permit"):
        raise Refusal("no permit", 7)


@remote
def by_name(shape, platform):
    need_permit()
    return shape.area() * FACTOR, platform.retry.max_attempts, context().attempt


@wrapper(Platform(n_procs_per_node=2, ipc_groups=None))
def on_ranks(*, global_rank):
    need_permit()
    return global_rank


@remote
def trial(number):
    print("trial", number)
    if number % 2:
        need_permit()
    return number * 10, context().attempt


@remote
def with_handles(job, trial):
    need_permit()
    return job.id, trial.index


@remote
def unpicklable():
    return (number for number in ())


@remote
def raising(module, name):
    __import__(module)
    raise getattr(sys.modules[module], name)("as stored")


if __name__ == "__main__":
    FACTOR, offset = 10, 5

    def closure(shape):
        need_permit()
        return shape.area() + offset

    for target in ("local", "slurm"):
        def on(task, name):
            return task.options(target=target, name=f"{name}-{target}")

        on(by_name, "by-name").submit(shapes.Square(3), Platform(retry=Retry(4))).wait()
        on(remote(closure), "by-value").submit(shapes.Square(4)).wait()
        on(on_ranks, "ranks").submit().wait()
        (sweep := on(trial, "sweep").submit_map(range(4), 2)).wait()
    (job := unpicklable.submit()).wait()
    with_handles.submit(job, sweep[2]).wait()
    raising.options(name="keep-alive").submit(*sys.argv[1:3]).wait()
    raising.options(name="disk-full").submit("ddpw_hpc.store.records", "DiskFullError").wait()
"""

SHAPES = """\
class Square:
    def __init__(self, side):
        self.side = side

    def area(self):
        return self.side**2
"""

TRAINING = """\
import json
import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

from ddpw_hpc import Trainer


class Net(torch.nn.Sequential):
    def training_step(self, batch, batch_idx):
        return torch.nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.linspace(-1, 1, 40).unsqueeze(1)
    loader = DataLoader(TensorDataset(x, 3 * x), batch_size=4, shuffle=True)
    model = Net(torch.nn.Linear(1, 4), torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
    trainer = Trainer(accelerator="cpu", devices=2, max_steps=int(sys.argv[1]), name=sys.argv[2])
    history = trainer.fit(model, loader, resume_from=(sys.argv[3:] or [None])[0])
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    with open(f"{sys.argv[2]}.json", "w") as file:
        json.dump({"weights": weights, "losses": [row["loss"] for row in history]}, file)
"""


def _kept(member):
    name = Path(member.name).name
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    passed_over = ("venv", "objects", "queue", "passed", "__pycache__", "cloudpickle", "pynvml.py")
    return None if name in passed_over else member


def main(archive):
    from ddpw_hpc.keepalive.controllers import Keeper

    project = USER / "project"
    project.mkdir()
    for name, text in (("program.py", PROGRAM), ("shapes.py", SHAPES), ("fit.py", TRAINING)):
        (project / name).write_text(text)
    for arguments in (
        ["program.py", Keeper.__module__, "KeepAliveError"],
        ["fit.py", "7", "halfway"],
        ["fit.py", "15", "whole"],
    ):
        environment = os.environ | {"DDPW_HOME": str(USER / "home")}
        subprocess.run([sys.executable, *arguments], cwd=project, env=environment, check=True)
    with tarfile.open(archive, "w:xz") as file:
        for name in ("home", "project"):
            file.add(USER / name, name, filter=_kept)


if __name__ == "__main__":
    main(sys.argv[1])
