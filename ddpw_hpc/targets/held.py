"""An allocation that `ddpw allocate` holds, on Slurm or on this machine."""

from __future__ import annotations

import dataclasses

from ..machine import slurm_job
from ..node.supervision import supervisor
from ..spec.errors import UnschedulableError
from ..spec.platform import Platform
from ..spec.states import State
from ..store import allocations
from ..store.folder import Launch
from ..store.schema import Handle, Note
from . import scripts
from .local import Local
from .protocol import Report


class Held(Local):
    """The target of a run in a held allocation.

    A supervisor runs the job, as it does on this machine. It first waits for its part of the
    allocation. On Slurm it then starts the agents as a job step.
    """

    _holder = Handle()

    def check(self, platform: Platform) -> None:
        """Do nothing, because the request has been checked against the allocation."""

    def parallelism(self, platform: Platform, wanted: int | None) -> int:
        return wanted or 1

    def start(self, launch: Launch) -> None:
        holder = allocations.holder_of(launch.job)
        own = holder.current() if holder.launches() else None
        # A Slurm job that is gone shows when srun fails, which spares Slurm a query for each run.
        is_asked = own and not holder.kind.batch and not own.end()
        if not own or own.end() or (is_asked and Local().poll(own, fresh=True).end):
            reason = f"the allocation {holder.id} has ended. `ddpw allocate` makes a new one."
            raise UnschedulableError({launch.job.platform.target: reason})
        self._holder = own.handle() or Handle()
        super().start(launch)

    def write_script(self, launch: Launch) -> None:
        if not launch.job.kind.in_scheduler:
            return super().write_script(launch)
        from .slurm import script

        held = allocations.holder_of(launch.job).platform
        options: list[str] = [script.CHOSEN_NODES, "--mem=0"]
        if held.n_gpus_per_node and held.gpu_request != "none":  # The agent narrows them down.
            options.append(f"--gpus-per-node={held.n_gpus_per_node}")
        return scripts.save(launch, script.render_step(launch, None, options))

    def environment(self) -> dict[str, str]:
        own = super().environment()
        if not self._holder.slurm_id:
            return own
        return slurm_job.as_if_in(own, self._holder.slurm_id, self._holder.cluster)

    def poll(self, launch: Launch, *, fresh: bool) -> Report:
        report = super().poll(launch, fresh=fresh)
        if report.state is State.PENDING and (note := launch.read(supervisor.WAITING, Note)):
            return dataclasses.replace(report, detail=note.text)
        return report
