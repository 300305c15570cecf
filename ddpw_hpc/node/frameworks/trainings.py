"""One call of a framework's `train()` or `fit()`, followed over the attempts of a job or trial.

Each such call has a folder under `checkpoint_dir`, which no other job or trial writes to. A
checkpoint there counts only once `progress.json` names it, and that is written after all ranks
have finished their parts.
"""

from __future__ import annotations

import atexit
import dataclasses
import os
import pickle
import re
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ...machine.exits import EXIT_REQUEUE
from ...spec.errors import DdpwError
from ...spec.messages import plural, say, warn
from ...store import records, resuming
from ...store.resuming import Progress, Start
from ..common import open_files
from ..common.stop_board import Board
from ..context import Requeue, context

_PROGRESS = "progress.json"
_DATE_OR_TIME = re.compile(r"\d{4}([-_.]\d\d){2}|\d\d([-_:.]\d\d){2}|\d{6,}")


def model_traits(model: Module | None) -> dict[str, Any]:
    """Return what tells one model from another, apart from the values of its weights."""
    sizes = [p.numel() for p in model.parameters() if not is_lazy(p)] if model is not None else []
    return {"model": type(model).__name__, "number of parameters": sum(sizes)}


class Training:
    """One rank's part in saving and continuing one training. Use it in a `with` block."""

    def __init__(self, ranks: int, traits: dict[str, Any], place: str) -> None:
        """Find the training's progress.

        `ranks` is the framework's world size, `traits` are plain values that must be the same in
        each attempt, and `place` is the folder that the script has given to its Trainer.
        """
        self._job = job = context()
        self._check_world(ranks)
        self._stage, self._saves = job.output_dir.parent, 0
        self._tally = self._stage / f".trainings-{job.global_rank}"
        self._number = self._next_number()
        self._folder = job.checkpoint_dir / "auto-resume" / f"training-{self._number}"
        place = _DATE_OR_TIME.sub("", place.replace(str(job.output_dir), ""))
        self._fresh = Progress(traits | {"number of ranks": ranks}, place)
        self._earlier = self._read()
        self.progress = self._earlier or self._fresh
        self._check_same()

    def __enter__(self) -> Training:
        self._count(str(os.getpid()))
        return self

    def __exit__(self, *exception: object) -> None:
        self._count("0")

    def _count(self, process: str) -> None:
        with open(self._tally, "a") as file:
            print(process, file=file)

    def _next_number(self) -> int:
        """Count the rank's trainings in a file, since a shell may start one Python after another.

        The file gets a process's id when a training begins, and a 0 when it ends.
        """
        entries = self._tally.read_text().split() if self._tally.exists() else []
        if entries and entries[-1] != "0":
            with suppress(ProcessLookupError):
                os.kill(int(entries[-1]), 0)
                raise DdpwError(
                    "auto_resume follows one training at a time in each rank, and process "
                    f"{entries[-1]} is still in another. Make them the trials of a sweep."
                )
        return sum(entry != "0" for entry in entries) + 1

    def _check_world(self, ranks: int) -> None:
        board, job = os.environ.get("DDPW_BOARD"), self._job
        if board and Board(board).ranks() != int(os.environ["LOCAL_WORLD_SIZE"]):
            raise DdpwError(
                "auto_resume needs ddpw to start the ranks. Leave torchrun or accelerate launch "
                "out of the command, and give --gpus or --procs."
            )
        if ranks != job.world_size:
            raise DdpwError(
                f"auto_resume needs all ranks to train together, but the job has "
                f"{plural(job.world_size, 'rank')} and the Trainer has {ranks}. Leave the number "
                "of devices to ddpw, or make separate trainings the trials of a sweep."
            )

    def _is_visible(self) -> bool:
        folders = (self._folder.parent, self._folder, self._folder / _PROGRESS)
        return all(path.name in records.names_in(path.parent, fresh=True) for path in folders)

    def _read(self) -> Progress | None:
        if not self._is_visible():
            return None
        records.refresh(self._folder / _PROGRESS)
        return records.read(self._folder / _PROGRESS, Progress)

    def _check_same(self) -> None:
        """Refuse a checkpoint that a different training has left under this number."""
        was, now = dict(self.progress.traits), dict(self._fresh.traits)
        if self.progress.finished:  # Loading the end of another fold would go unnoticed.
            was["folder"], now["folder"] = self.progress.place, self._fresh.place
        changed = [name for name in now if was.get(name) != now[name]]
        if changed and self.checkpoint:
            name = changed[0]
            raise DdpwError(
                f"auto_resume cannot continue training {self._number}: its {name} was "
                f"{was.get(name)!r} and is now {now[name]!r}. Each attempt must run the same "
                f"trainings in the same order. To start over, delete {self._folder.parent} and "
                f"run `ddpw retry {self._job.job_id}`."
            )
        if changed:
            self._earlier, self.progress = None, self._fresh

    @property
    def checkpoint(self) -> Path | None:
        """The folder of our latest complete checkpoint."""
        name = self.progress.checkpoint
        return self._folder / name if name else None

    def origin(self, given: Any) -> Any:
        """Return what to start from, without a checkpoint of ours, if the script says `given`.

        A later attempt starts where the first did. The script's own search might now find what an
        interrupted save has left.
        """
        return self._earlier.origin if self._earlier else given

    def own_state(self) -> Any:
        """Return what this rank has stored with the checkpoint."""
        assert self.checkpoint
        return pickle.loads(records.read_bytes(self._own_file(self.checkpoint)))

    def _own_file(self, folder: Path) -> Path:
        return folder / f"rank-{self._job.global_rank}.pickle"

    def begin(self, origin: Any) -> None:
        """Record the start, once the ranks have met. `origin` is the checkpoint that was loaded."""
        saved, job = self.checkpoint, self._job
        start = Start(self._number, self.progress.step if saved else None, self.progress.finished)
        self._check_agreement()
        if not saved:
            self.progress = dataclasses.replace(self.progress, origin=origin and str(origin))
        if job.global_rank == 0:
            records.make_folder(self._folder)
            records.write(self._folder / _PROGRESS, self.progress)
            records.write(self._stage / resuming.START, start)
            if self._earlier:
                say(f"auto_resume: {start}")
        self._meet()
        if not self._is_visible():
            warn(
                f"rank {job.global_rank} cannot see {self._folder}. auto_resume needs one file "
                "system that all nodes share, so this job will not be able to continue."
            )

    def _check_agreement(self) -> None:
        if self._job.world_size > 1:
            found: list[Any] = [None] * self._job.world_size
            dist.all_gather_object(found, (self._number, self.progress.checkpoint))
            if len(set(found)) > 1:
                raise DdpwError(
                    f"The ranks see different checkpoints in {self._folder.parent}. auto_resume "
                    "needs one file system that all nodes share."
                )

    def _meet(self) -> None:
        if self._job.world_size > 1:
            dist.barrier()

    def should_stop(self) -> bool:
        self._job.heartbeat()
        return self._job.should_stop()

    def save(
        self, step: int, write: Callable[[Path], object], own: Any, *, finished: bool = False
    ) -> None:
        """Make a checkpoint of what `write` puts into a folder, and of each rank's `own` state."""
        self._saves += 1
        job, name = self._job, f"step-{step}.{self._job.attempt}.{self._saves}"
        folder = self._folder / name
        records.make_folder(folder)
        write(folder)
        self._own_file(folder).write_bytes(pickle.dumps(own))
        self._meet()
        if job.local_rank == 0:
            _make_durable(folder)
        self._meet()
        self.progress = dataclasses.replace(
            self.progress, checkpoint=name, step=step, finished=finished
        )
        if job.global_rank == 0:
            records.write(self._folder / _PROGRESS, self.progress)
            _sync(self._folder / _PROGRESS)
            for old in self._folder.glob("step-*"):
                if old != folder:
                    shutil.rmtree(old, ignore_errors=True)

    def leave(self) -> NoReturn:
        """Ask for another attempt, and end the process without unwinding.

        No `except` or `finally` of the script may go on to use a half-trained model. For the same
        reason, a shell that has started this Python is killed.
        """
        try:
            with suppress(Requeue):
                self._job.requeue()
            if self._job.global_rank == 0:
                say(f"auto_resume: saved step {self.progress.step}, and asked to be requeued.")
            with suppress(RuntimeError):  # A rank that is through may already have left.
                self._meet()
            atexit._run_exitfuncs()
            open_files.close_all()
            if os.getpgrp() != os.getpid():
                os.killpg(0, signal.SIGKILL)
        finally:
            os._exit(EXIT_REQUEUE)


def _make_durable(folder: Path) -> None:
    """Write out what this node holds of the folder's files, so that they outlive the node."""
    for path in folder.rglob("*"):
        _sync(path)


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
        os.fsync(file.fileno())
