"""Fetching only the last lines of a job's logs, and what is added after them."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...spec.errors import DdpwError
from ...spec.messages import warn
from ...store import mirror
from ...store.changes import LOGS, RECORDS
from ...store.folder import Attempt, JobFolder, Launch
from ...store.schema import Place
from . import mirrors
from .places import on_each, reference, session_of


class LogTails:
    """A temporary folder with the ends of a job's logs.

    Each file has the real log's length, and a hole in place of what was not fetched. Such a file
    cannot go into the mirror, where other readers expect whole logs.
    """

    def __init__(self, job: JobFolder, rank: int | None) -> None:
        self._job, self._rank = job, rank
        self._copy = JobFolder(Path(tempfile.mkdtemp(prefix="ddpw-logs-")))
        self._sizes: dict[str, int] = {}
        self._has_warned = False
        weakref.finalize(self, shutil.rmtree, self._copy.path, ignore_errors=True)

    def folder(self, stage: Attempt) -> Attempt:
        return Attempt(self._copy.path / stage.path.relative_to(self._job.path), stage.number)

    def fetch(self, stages: Sequence[Attempt], lines: int | None, *, again: bool = False) -> bool:
        """Fetch what has been added to these stages' logs, and return whether that worked.

        A log that is new starts `lines` before its end, or at its beginning for None. With `again`,
        the far end does not trust its file system's cache.
        """
        names = [str(stage.path.relative_to(self._job.path)) for stage in stages]
        for top in {name.partition("/")[0] for name in names}:
            (self._copy.path / top).mkdir(exist_ok=True)

        def receive(head: dict[str, Any], data: bytes) -> None:
            mirror.write(self._copy, head, data)
            self._sizes[head["name"]] = head["at"] + len(data)

        def ask(place: Place) -> None:
            session, job = session_of(place), reference(self._job, place)
            asked = {
                "job": job,
                "stages": names,
                "rank": self._rank,
                "lines": lines,
                "again": again,
            }
            session.insist(lambda: session.call("tails", (), receive, **asked, sizes=sizes()))

        def sizes() -> dict[str, int]:
            own = set(names)
            return {n: s for n, s in self._sizes.copy().items() if n.rpartition("/")[0] in own}

        errors = [one for one in on_each(self._job.places(), ask) if isinstance(one, DdpwError)]
        if errors and not self._has_warned:
            self._has_warned = True
            warn(f"the logs of job {self._job.id} may be behind. {errors[0]}")
        if again:  # The records that give the logs' sizes may have been hidden too.
            mirrors.bring(self._job.current(), RECORDS, again=True)
        return not errors


def unless_mirrored(launch: Launch, rank: int | None) -> LogTails | None:
    """Update the mirror's records, and return a LogTails for the job.

    Return None if the mirror is the better source: it has the whole logs, or nothing more can come.
    """
    if mirrors.has_all(launch, LOGS) or mirrors.bring(launch, RECORDS):
        return None
    return LogTails(launch.job, rank)
