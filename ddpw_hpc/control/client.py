"""Client, which pairs one configuration with one job store."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..spec.jobspec import JobSpec
from ..store.folder import JobFolder
from ..store.home import Home

if TYPE_CHECKING:
    from .job import Job
    from .sweep import Sweep


class Client:
    """A home and a configuration. Pass it as `client=` to a decorator, Wrapper or Executor."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        self.home: Path = Path(home).expanduser().resolve() if home else Home.default().path
        """The folder that takes the place of `$DDPW_HOME`."""
        self.config: Path | None = Path(config).expanduser().resolve() if config else None
        """The only configuration file to read, or None to read the home's and the project's."""

    def __repr__(self) -> str:
        config = f", config={str(self.config)!r}" if self.config else ""
        return f"Client(home={str(self.home)!r}{config})"

    def submit(self, spec: JobSpec) -> Job:
        """Submit a JobSpec, such as the one that a decorated function's `spec()` returns."""
        import dataclasses

        from .run import calls

        return calls.submit(dataclasses.replace(spec, client=self))

    def job(self, key: str | int) -> Job | Sweep:
        """Open a job or a sweep by its id, a unique prefix of it, its name, or its Slurm id."""
        return _handle(Home(self.home).find(str(key)))

    def jobs(self, limit: int | None = None) -> list[Job | Sweep]:
        """Return the home's jobs and sweeps, newest first."""
        return [_handle(job) for job in itertools.islice(Home(self.home).jobs(), limit)]


def _handle(job: JobFolder) -> Job | Sweep:
    from .job import Job
    from .sweep import Sweep

    return Sweep(job) if job.manifest.sweep else Job(job)
