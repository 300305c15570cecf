"""Starting gloo ranks that take one DDP step."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.sandbox import Sandbox

from .harness import Row, medians, printed, project, timed

RANKS = (1, 2, 4, 8)


def _commands(ranks: int, *arguments: str) -> tuple[list[str], list[str]]:
    ours = ["ddpw", "run", "--procs", str(ranks), "ddp_script.py", *arguments]
    return ours, [
        "torchrun",
        "--standalone",
        f"--nproc-per-node={ranks}",
        "ddp_script.py",
        *arguments,
    ]


def run() -> Iterator[Row]:
    with project() as box:
        for ranks in RANKS:
            ours, theirs = medians(*(partial(timed, box, *line) for line in _commands(ranks)))
            yield Row(
                f"`ddpw run --procs {ranks}`",
                "s",
                ours,
                "torchrun",
                theirs,
                0.2 if ranks == 8 else None,
            )


def wrapper() -> Iterator[Row]:
    """Torch is imported at the top of the script, as is usual, so the caller pays for it too."""
    with project() as box:
        for ranks in RANKS:
            sides = (
                partial(timed, box, "python", "ddp_function.py", how, ranks)
                for how in ("wrapper", "spawn")
            )
            ours, theirs = medians(*sides)
            yield Row(
                f"`@wrapper`, {ranks} rank{'s' * (ranks > 1)}",
                "s",
                ours,
                "`mp.spawn`",
                theirs,
                0.3 if ranks == 8 else None,
            )


def _proportional_size(box: Sandbox, command: list[str]) -> float:
    process = box.popen(*command)
    box.appear(*(f"held{rank}" for rank in range(8)))
    rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in box.processes()]
    for file in box.dir.glob("held*"):
        file.unlink()
    process.communicate()
    return sum(int(text.split("\nPss:")[1].split()[0]) for text in rollups) / 1024


def memory() -> Iterator[Row]:
    with project() as box:
        ours, theirs = (_proportional_size(box, line) for line in _commands(8, "hold"))
        yield Row("Memory (PSS) of all processes, 8 ranks", "MiB", ours, "torchrun", theirs, 0.5)


def steps() -> Iterator[Row]:
    with project() as box:
        ours, theirs = medians(
            *(partial(printed, box, *line) for line in _commands(2, "rate")), rounds=7
        )
        yield Row("Steps per second, 2 ranks", "", ours, "torchrun", theirs, at_least=0.98)


def imports() -> Iterator[Row]:
    code = (
        "import time; t = time.perf_counter(); import {}; print(1000 * (time.perf_counter() - t))"
    )
    with project() as box:
        sides = (
            partial(printed, box, "python", "-c", code.format(name))
            for name in ("ddpw_hpc", "submitit")
        )
        ours, theirs = medians(*sides, rounds=15)
        yield Row("`import ddpw_hpc`", "ms", ours, "submitit", theirs, 1)


def slurm() -> Iterator[Row]:
    with project(on_lab=True) as box:
        sides = (
            partial(printed, box, "python", "ddp_function.py", how, 4)
            for how in ("slurm", "submitit")
        )
        ours, theirs = medians(*sides)
        yield Row("Slurm, 2 nodes of 4 ranks, submit to result", "s", ours, "submitit", theirs, 0.5)
