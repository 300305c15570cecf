"""The loop of editing and running again, cold starts and restarts, with a Hugging Face script."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from tests import lab
from tests.laptop import TORCH_PYTHON, Laptop
from tests.sandbox import Sandbox

from .harness import Row, medians, project, timed

_TORCHRUN = (str(Path(TORCH_PYTHON).with_name("torchrun")), "--standalone")
# Without the second, torchrun's new ranks can find the old ones' addresses in its store, and hang.
_FOR_RESTARTS = {"OMP_NUM_THREADS": "1", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def _after_an_edit(box: Sandbox, *command: object) -> float:
    with open(box.dir / "gpt2.py", "a") as file:
        print(f"EDITED = {time.time()}", file=file)
    return timed(box, *command)


def _held(box: Sandbox, target: str) -> Callable[[], float]:
    """Allocate, run once, and return what times each further run."""
    box.run("ddpw", "allocate", "--target", target, "--procs", "2", "--cpus", "2")
    run = partial(_after_an_edit, box, "ddpw", "run", "--allocation", "dev", "gpt2.py")
    run()
    return run


def _salloc(box: Sandbox, *prefix: str) -> str:
    """Hold two CPUs for the peer, and return the command that runs the script on them."""
    said = box.run(*prefix, "salloc", "--no-shell", "--cpus-per-task=2").stderr
    job = re.findall(r"allocation (\d+)", said)[0]
    return f"srun --jobid={job} --cpus-per-task=2 {' '.join(_TORCHRUN)} --nproc-per-node=2 gpt2.py"


def held_allocation() -> Iterator[Row]:
    with project(on_lab=True) as box:
        theirs = partial(_after_an_edit, box, "sh", "-c", _salloc(box))
        ours, peer = medians(_held(box, "slurm"), theirs, 5)
        yield Row("Edit and run again, on the login node", "s", ours, "`srun torchrun`", peer, 0.1)


def held_from_laptop() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as shared,
        lab.running(plain=True) as cluster,
        closing(Laptop(Path(shared), cluster)) as box,
    ):
        box.configure(cluster={"interpreter": TORCH_PYTHON})
        shutil.copy(Path(__file__).with_name("workloads") / "gpt2.py", box.dir)
        srun = _salloc(box, "ssh", "cluster")
        line = f"rsync -a ./ cluster:work/ && ssh cluster 'cd work && {srun}'"
        theirs = partial(_after_an_edit, box, "sh", "-c", line)
        ours, peer = medians(_held(box, "cluster"), theirs, 5)
        yield Row("The same from the laptop", "s", ours, "rsync, `ssh srun torchrun`", peer, 0.2)


def cold_start() -> Iterator[Row]:
    with project() as box:
        for ranks, target in ((8, 0.2), (2, 0.5)):
            ours, theirs = medians(
                partial(timed, box, "ddpw", "run", "--procs", ranks, "gpt2.py"),
                partial(timed, box, *_TORCHRUN, f"--nproc-per-node={ranks}", "gpt2.py"),
            )
            yield Row(f"A cold start, {ranks} ranks", "s", ours, "torchrun", theirs, target)


def _until_training_again(box: Sandbox, *command: object) -> float:
    shown = box.run(*command, "gpt2.py", "fail", env=_FOR_RESTARTS).stdout
    return float(re.findall(r"again after (\S+)", shown)[0])


def restart() -> Iterator[Row]:
    with project() as box:
        ours, theirs = medians(
            partial(_until_training_again, box, "ddpw", "run", "--procs=2", "--set=retry=1"),
            partial(
                _until_training_again, box, *_TORCHRUN, "--nproc-per-node=2", "--max-restarts=1"
            ),
        )
        yield Row("From a failure until all train again", "s", ours, "torchrun", theirs, 0.25)


def restart_on_slurm() -> Iterator[Row]:
    with project(on_lab=True) as box:
        command = ("ddpw", "run", "--target=slurm", "--nodes=2", "--set=retry=1")
        ours, limit = medians(partial(_until_training_again, box, *command), lambda: 3)
        yield Row("The same on two nodes of the lab", "s", ours, "the limit", limit, 1)
