"""Getting a job's log files ready to be read: fetched if the job is away, and whole if it ended."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.messages import warn
from ...store.changes import LOGS
from ...store.folder import Attempt, JobFolder
from ...store.outages import patiently
from ...store.schema import End
from . import downloads, visibility

if TYPE_CHECKING:
    from ...targets.remote.log_tails import LogTails


class LogFiles:
    """The logs of one rank of a job, or of all its ranks, as files on this machine."""

    def __init__(
        self,
        job: JobFolder,
        rank: int | None = None,
        tail: int | None = None,
        *,
        lazily: bool = False,
    ) -> None:
        """Update the mirror if the job is away, unless `lazily` leaves that to the first poll.

        With `tail`, the logs themselves stay there, and only so many of their last lines are
        fetched when they are asked for.
        """
        self.job, self.rank, self.tail = job, rank, tail
        self._tails: LogTails | None = None
        # A rented box's logs all have to come before the box is deleted, so nothing is saved there.
        if tail is not None and job.manifest.away and not job.kind.rented:
            from ...targets.remote import log_tails

            self._tails = log_tails.unless_mirrored(job.current(), rank)
        if not self._tails and not lazily:
            downloads.bring(job, LOGS)

    def follow(self) -> None:
        """Make each later poll of the job fetch its new logs too, unless only tails are wanted."""
        if not self._tails:
            downloads.follow(self.job)

    def fetch(self, stages: Sequence[Attempt], *, whole: bool = False) -> None:
        """Fetch what is new in these stages' logs. `whole` disregards `tail` for new logs."""
        if self._tails:
            self._tails.fetch(stages, None if whole else self.tail)
        else:
            downloads.bring(self.job, LOGS)

    def keep_up(self, stage: Attempt) -> None:
        """Fetch what a poll of the job has not brought, after `follow`."""
        if self._tails:
            self._tails.fetch([stage], None)

    def folder(self, stage: Attempt) -> Attempt:
        """Return the folder in which the logs of `stage` are to be read."""
        return self._tails.folder(stage) if self._tails else stage

    def of_attempt(self, attempt: Attempt) -> Attempt:
        """Return the folder with an attempt's logs, which are whole if the attempt has ended."""
        if self._tails:
            self.fetch([attempt])
        launch = next(one for one in self.job.launches() if one.path == attempt.path.parent)
        if end := attempt.end() or launch.end():
            self.complete(attempt, end)
        return self.folder(attempt)

    def of_try(self, stage: Attempt, end: End | None) -> Attempt:
        """Return the folder with the logs of a trial's try, once they have been fetched."""
        if end and not self.job.manifest.away and visibility.lag(self.job, end):
            visibility.uncover(self.job, stage.path)
            for rank in stage.logged_ranks():
                visibility.uncover(self.job, stage.log(rank))
        return self.folder(stage)

    def complete(self, attempt: Attempt, end: End) -> None:
        """Wait until an ended attempt's logs are as long as its nodes recorded, or else warn."""
        job, folder, tails = self.job, self.folder(attempt), self._tails
        may_lag = visibility.lag(job, end) > 0
        if may_lag and not job.manifest.away:
            visibility.uncover(job, attempt.path)
        owes_records = may_lag and end.reason == "completed" and not job.manifest.in_process
        short: dict[int, tuple[int, int]] = {}

        def missing() -> list[Path]:
            done, logged = attempt.done(), folder.logged_ranks()
            sizes = {int(r): size for node in done.values() for r, size in node.log_sizes.items()}
            short.clear()
            for rank in (rank for rank in sizes if self.rank in (None, rank)):
                if (found := _size(folder.log(rank)) if rank in logged else 0) < sizes[rank]:
                    short[rank] = found, sizes[rank]
            unheard = owes_records and len(done) < job.platform.n_nodes
            return [*map(attempt.log, short), *[attempt.path] * unheard]

        fetch = (lambda: tails.fetch([attempt], self.tail, again=True)) if tails else None
        if visibility.await_files(job, end, LOGS, missing, fetch) and not short:
            warn(
                f"the end of the logs may be missing: not every node's record is in {attempt.path}."
            )
        for rank, (found, size) in sorted(short.items()):
            warn(
                f"the end of rank {rank}'s log is missing. The rank wrote {size:,} bytes, and only "
                f"{found:,} can be read in {attempt.log(rank)}."
            )


def _size(path: Path) -> int:
    # NFS asks its server for a file's size when the file is opened, but not for a stat.
    with suppress(OSError), patiently(lambda: open(path, "rb"), path) as file:
        return file.seek(0, 2)
    return 0
