"""Sweeps on the lab, beside submitit's map_array."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from tests.sandbox import Sandbox, eventually

from .harness import Row, medians, printed, project, timed


def _until_quiet(box: Sandbox) -> None:
    eventually(lambda: not box.run("/usr/bin/squeue", "-h").stdout)
    time.sleep(3)  # Slurm goes on recording an array's jobs, which would slow the next run.


def _sweep(box: Sandbox, launcher: str, task: str, count: int) -> list[float]:
    """Seconds from submission to the last result, and the caller's peak memory."""
    figures = box.run("python", "sweep.py", launcher, task, count).stdout.split()[-2:]
    _until_quiet(box)
    return [float(figure) for figure in figures]


def _beside_submitit(box: Sandbox, task: str, count: int, rounds: int) -> tuple[float, float]:
    return medians(
        lambda: _sweep(box, "ours", task, count)[0],
        lambda: _sweep(box, "submitit", task, count)[0],
        rounds,
    )


def _files(folder: Path) -> int:
    return sum(1 for _ in folder.rglob("*"))


def trivial() -> Iterator[Row]:
    with project(on_lab=True) as box:
        shutil.rmtree(box.home / "jobs")
        ours, theirs = _beside_submitit(box, "trivial", 200, rounds=5)
        yield Row("200 trivial trials", "s", ours, "submitit", theirs, 0.05)
        ours, theirs = _files(box.home / "jobs") / 1000, _files(box.dir / "logs") / 1000
        yield Row(
            "Files and folders left per quiet trial", "", ours, "submitit", theirs, 2 / theirs
        )


def torch_trials() -> Iterator[Row]:
    with project(on_lab=True) as box:
        ours, theirs = _beside_submitit(box, "optimiser_step", 40, rounds=1)
        yield Row("40 trials of one optimiser step", "s", ours, "submitit", theirs, 0.2)


def _multirun(box: Sandbox, launcher: str) -> float:
    """Seconds for the whole command."""
    keys = ["array_parallelism=4", "setup=['export OMP_NUM_THREADS=1']"]
    overrides = [f"hydra/launcher={launcher}", *(f"hydra.launcher.{key}" for key in keys)]
    seconds = timed(box, "python", "hydra_app.py", "-m", *overrides, "+x=range(40)")
    _until_quiet(box)
    return seconds


def hydra_multirun() -> Iterator[Row]:
    with project(on_lab=True) as box:
        ours, theirs = medians(
            lambda: _multirun(box, "ddpw_slurm"), lambda: _multirun(box, "submitit_slurm"), 1
        )
        yield Row("The same as a Hydra multirun", "s", ours, "submitit's launcher", theirs, 0.15)


def search() -> Iterator[Row]:
    with project(on_lab=True) as box:
        ours, theirs = (printed(box, "python", "search.py", who) for who in ("ours", "submitit"))
        yield Row("Workers busy in a search of 60 trials", "%", ours, "always", 100, at_least=0.9)
        yield Row("The same", "%", ours, "batches of four through submitit", theirs)


def scale() -> Iterator[Row]:
    with project(on_lab=True) as box:
        asked, runs = box.root / "asked", []
        for program in ("squeue", "sacct", "scontrol"):
            count = f'[ -n "$SLURM_JOB_ID" ] || echo {program} >>{asked}'
            box.shadow(program, f'{count}; exec /usr/bin/{program} "$@"')
        for trials in (1000, 10_000):
            asked.write_text("")
            runs.append([*_sweep(box, "ours", "trivial", trials), len(asked.read_text().split())])
        (small, _, few), (large, memory, many) = runs
        yield Row("10,000 trials", "s", large, "our 1,000", small, 12)
        yield Row("The caller's memory, 10,000 trials", "MB", memory, "the limit", 200, 1)
        yield Row("The caller's Slurm queries, 10,000 trials", "", many, "our 1,000", few, 1)
