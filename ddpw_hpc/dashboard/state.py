"""What the routes work with: the server's state, and the values that a request gives."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..control.client import Client
from ..control.config.settings import Config
from ..control.reports.gpu_hours import GpuHours
from ..spec.errors import DdpwError, JobNotFoundError
from ..store.folder import JobFolder
from ..store.home import Home
from .background_tasks import BackgroundTasks
from .cache import Cache
from .results import Results

INTERVAL = 1.0
"""The seconds to cache what is read from job folders. Slurm is asked at its own, slower pace."""


class NotFound(DdpwError):
    """A request names a trial, an attempt, a log or a file that does not exist."""


@dataclass(frozen=True)
class Given:
    """The values that a request gives in its path, and in its query or its JSON body."""

    values: Mapping[str, Any]

    def text(self, name: str) -> str:
        value = self.values.get(name, "")
        if not isinstance(value, str) or "\0" in value:
            raise DdpwError(f"{name} must be text.")
        return value

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def number(self, name: str) -> int | None:
        if (value := self.values.get(name)) in (None, ""):
            return None
        if not re.fullmatch("[0-9]{1,15}", str(value)):
            raise DdpwError(f"{name} must be a whole number, from 0 up.")
        return int(str(value))

    def flag(self, name: str) -> bool:
        return self.values.get(name) is True


class Dashboard:
    """The state that all requests share: the client, the caches and the background tasks."""

    def __init__(self, client: Client) -> None:
        self.client, self.home = client, Home(client.home)
        self.shared = Cache()
        self.tasks = BackgroundTasks(self.shared.expire)
        self.gpu_hours, self.results = GpuHours(self.home), Results()

    def config(self) -> Config:
        return Config.load(self.client)

    def job(self, given: Given) -> JobFolder:
        """Return the job whose full id the request gives, or raise JobNotFoundError."""
        key = given.text("id")
        if not re.fullmatch("[a-z0-9]{1,40}", key) or not (job := self.home.job(key)).launches():
            raise JobNotFoundError(f"There is no job {key!r}. It may have been cleaned away.")
        return job
