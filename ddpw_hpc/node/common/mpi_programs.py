"""Refusing an MPI program, whose ranks would each be alone in a world of one.

MPI learns its world from the launcher that starts each process, and ddpw is not such a launcher.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

from ...machine import slurm_job
from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...spec.platform import Platform
from ...store.folder import Launch
from .project_imports import frozen, is_installed

_SIGNS_OF_LAUNCHER = ("PMI_RANK", "PMIX_RANK", "I_MPI_PMI_LIBRARY")


def has_launcher() -> bool:
    """Whether srun has offered MPI a world in which this process has a place."""
    return slurm_job.in_step() and any(name in os.environ for name in _SIGNS_OF_LAUNCHER)


def would_be_alone(platform: Platform, *, as_slurm_tasks: bool) -> bool:
    """Whether the job has several ranks that MPI would not join, although they are meant as one.

    `as_slurm_tasks` says that each rank has a Slurm task to itself, and srun offers MPI a world.
    """
    return platform.world_size > 1 and not platform.independent_mpi and not as_slurm_tasks


def explanation(what: str, platform: Platform) -> str:
    """Return why a job is refused. `what` is a clause such as `./a.out is linked to MPI`."""
    ranks = platform.world_size
    return (
        f"{what}, and ddpw does not start an MPI world, so each of the {ranks} ranks would be "
        f"rank 0 of 1. For one world, let MPI's launcher start the ranks: `srun --mpi=pmix -n "
        f"{ranks} ddpw run ...` (or --mpi=pmi2) on Slurm, or `ddpw run --procs 1 -- mpiexec -n "
        f"{ranks} ...` on one node. If separate copies are meant, set independent_mpi=true."
    )


def words_of(kind: str, command: Sequence[str]) -> list[str]:
    """Return the command line that does what a job of this kind does."""
    return [*{"script": ["python"], "module": ["python", "-m"]}.get(kind, ()), *command]


def refuse_command(words: Sequence[str], platform: Platform) -> None:
    """Raise DdpwError if a command is certain to use MPI."""
    from . import mpi_uses

    for what, certain in mpi_uses.find(words):
        if certain:
            raise DdpwError(explanation(what, platform))


class ImportWatch:
    """An import hook that refuses `mpi4py.MPI`, whose import starts MPI.

    A library only draws a warning, because many import it just to see whether there is a world.
    """

    def __init__(self, platform: Platform) -> None:
        self._platform = platform

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name != "mpi4py.MPI":
            return
        frame = sys._getframe(1)
        while frame.f_back and re.match(
            r"(_frozen_)?importlib", frame.f_globals.get("__name__", "")
        ):
            frame = frame.f_back
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if module == "__main__" or module.startswith("ddpw_hpc.") or not is_installed(file):
            raise DdpwError(explanation("The task imports mpi4py", self._platform))
        if os.environ.get("RANK", "0") == "0":
            warn(explanation(f"{module} imports mpi4py", self._platform))


def watch(launch: Launch) -> None:
    """On a node, keep a job's ranks from starting MPI alone.

    A command is checked at once, and Python code when it imports mpi4py.
    """
    job = launch.job
    if job.platform.independent_mpi:  # The ranks must not all claim the place of srun's one task.
        for name in [name for name in os.environ if name.startswith(("PMI_", "PMIX_"))]:
            del os.environ[name]
    own_task = job.kind.in_scheduler and job.platform.n_procs_per_node == 1 and has_launcher()
    if not would_be_alone(job.platform, as_slurm_tasks=own_task):
        return
    if job.manifest.kind != "command":
        sys.meta_path.insert(0, ImportWatch(job.platform))
        return
    words = list(job.manifest.argv)
    for position, path in job.manifest.code.scripts.items():
        words[int(position)] = frozen(job, path)
    refuse_command(words, job.platform)
