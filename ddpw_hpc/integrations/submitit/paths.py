"""Where a job's files are in an executor's folder."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NoReturn


class JobPaths:
    """The folder and the logs of one task.

    In `folder`, `%j` stands for the job's id and `%t` for the task's number. `%A` and `%a` stand
    for the two parts of the id of a job in an array.
    """

    def __init__(
        self, folder: Path | str, job_id: str | None = None, task_id: int | None = None
    ) -> None:
        self._pattern = Path(folder).expanduser().absolute()
        self.job_id, self.task_id = job_id, task_id or 0

    @property
    def folder(self) -> Path:
        if self.job_id is None:
            return self._pattern
        array, _, index = self.job_id.partition("_")
        if "%a" in str(self._pattern) and not index:
            raise ValueError(f"{self._pattern} has %a in it, but job {array} is not in an array.")
        values = {"%j": self.job_id, "%t": str(self.task_id), "%A": array, "%a": index}
        return Path(re.sub("%[jtAa]", lambda tag: values[tag[0]], str(self._pattern)))

    @property
    def stdout(self) -> Path:
        return self.folder / f"{self.job_id or '%j'}_{self.task_id}_log.out"

    @property
    def stderr(self) -> Path:
        return self.stdout.with_suffix(".err")

    def __repr__(self) -> str:
        return f"JobPaths({self.folder})"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"paths.{name} is not supported by ddpw_hpc, which keeps only the logs in the "
            "executor's folder. There are paths.folder, paths.stdout and paths.stderr."
        )
