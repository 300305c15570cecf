"""A job that runs inside its caller, where `breakpoint()` works."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

from . import environment
from .errors import UncompletedJobError, error_of
from .helpers import DelayedSubmission, environment_variables
from .jobs import Job, R

_numbers = itertools.count()


class DebugJob(Job[R]):
    """A call that is made when its outcome is first asked for. Its exception comes as it is."""

    def __init__(self, folder: Path | str, submission: DelayedSubmission) -> None:
        vars(self).pop("_before_use", None)
        self._folder, self._submission, self._tasks = folder, submission, (0,)
        self._id, self._is_cancelled = f"DEBUG{os.getpid()}x{next(_numbers)}", False
        self._error: Exception | None = None

    @property
    def state(self) -> str:
        if self._submission.done() or self._error:
            return "DONE"
        return "CANCELLED" if self._is_cancelled else "QUEUED"

    def get_info(self, mode: str = "force") -> dict[str, str]:
        return {"STATE": self.state}

    def wait(self) -> None:
        if self.state != "QUEUED":
            return
        variables = environment.variables(
            "debug", str(self._folder), environment.Position(self._id)
        )
        try:
            with environment_variables(**variables):
                self._submission.result()
        except Exception as error:
            self._error = error

    def done(self, force_check: bool = False) -> bool:
        self.wait()
        return True

    def cancel(self, check: bool = True) -> None:
        self._is_cancelled = True

    def exception(self) -> Any:
        self.wait()
        if self.state == "CANCELLED":
            return error_of(UncompletedJobError, f"Job {self._id} was cancelled.")
        return self._error

    def results(self) -> list[R]:
        if error := self.exception():
            raise error
        return [self._submission.result()]

    def _logs(self, stream: str) -> None:
        """Return None, since the call prints where its caller does."""

    def submission(self) -> DelayedSubmission:
        return self._submission
