"""Writing one rank's output to its log."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...machine.secrets import Mask
from ...store.folder import Attempt, JobFolder
from ...store.outages import OutageError, patiently

_TAIL_BYTES = 4096


def log_paths(job: JobFolder, stage: Attempt, rank: int, trial: int | None = None) -> list[Path]:
    """Return the paths of a rank's log in the job folder, and of any copy for `console_logs`."""
    if not (folder := job.platform.console_logs):
        return [stage.log(rank)]
    name = f"{job.id}_{rank}.log" if trial is None else f"{job.id}_trial{trial}_{rank}.log"
    return [stage.log(rank), Path(job.manifest.cwd, os.path.expanduser(folder), name)]


class Log:
    """A writer that masks secrets and appends to log files, which it creates at the first byte.

    A failed write loses output and is noted in `error`, but never fails the task.
    """

    def __init__(self, paths: list[Path], secrets: Iterable[str] = ()) -> None:
        self.size = 0
        self.stored = 0
        """The bytes that the first file has taken, which are counted after masking."""
        self.error: Exception | None = None
        self._paths = paths
        self._files: dict[Path, int] = {}
        self._mask = Mask(secrets)
        self._tail = b""

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._append(self._mask.feed(data))

    def _append(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        for path in self._paths if data else ():
            try:
                written = 0
                while written < len(data):
                    written += (count := patiently(partial(self._put, path, data[written:]), path))
                    self.stored += count if path == self._paths[0] else 0
            except (OSError, OutageError) as error:
                self.error = error

    def _put(self, path: Path, data: bytes) -> int:
        """Write to one file. After an error it is opened anew, as a stale handle stays stale."""
        if path not in self._files:
            self._files[path] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            return os.write(self._files[path], data)
        except OSError:
            with suppress(OSError):
                os.close(self._files.pop(path))
            raise

    def tail(self) -> str:
        return "\n".join(self._tail.decode(errors="replace").splitlines()[-15:])

    def close(self) -> None:
        self._append(self._mask.flush())
        while self._files:
            try:
                os.close(self._files.popitem()[1])
            except OSError as error:  # NFS reports a full disk only on close.
                self.error = error
