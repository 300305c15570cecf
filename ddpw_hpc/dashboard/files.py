"""Logs as text, and a job's files as downloads."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from starlette.responses import Response, StreamingResponse

from ..control.monitor import downloads, files, log_excerpts
from ..control.sweep import output_folders
from ..spec.errors import DdpwError
from ..store.changes import LOGS, OUTPUTS
from ..store.folder import JobFolder
from .background_tasks import BackgroundTask
from .cache import NotYet
from .state import INTERVAL, Dashboard, Given, NotFound
from .subject import Subject

_MOST_LISTED = 1000
_CHUNK = 1 << 20


def _log(dashboard: Dashboard, given: Given) -> tuple[JobFolder, dict[str, Path], str]:
    subject = Subject.of(dashboard, given)
    if (job := subject.job).manifest.away:
        with suppress(NotYet):  # While the download goes on, show what has arrived.
            dashboard.shared.get((LOGS, job), INTERVAL, lambda: downloads.bring(job, LOGS))
    logs = subject.logs(given.number("attempt"))
    # Another attempt may lack the chosen log. Use its first then, and return that one's name.
    return job, logs, name if (name := given.text("log")) in logs else next(iter(logs))


def _opened(job: JobFolder, log: Path) -> BinaryIO:
    try:
        return files.open_inside(job, log)
    except FileNotFoundError:  # Nothing has been written yet.
        return io.BytesIO()


def log(dashboard: Dashboard, given: Given) -> dict[str, Any]:
    """Return the excerpt of a log `after` or `before` a position, and the names of all logs."""
    job, logs, name = _log(dashboard, given)
    with _opened(job, logs[name]) as file:
        if (start := given.number("after")) is not None:
            excerpt = log_excerpts.after(file, start)
        else:
            excerpt = log_excerpts.before(file, given.number("before"))
    return vars(excerpt) | {"log": name, "logs": list(logs)}


def search(dashboard: Dashboard, given: Given) -> log_excerpts.Search:
    if not (text := given.text("q")):
        raise DdpwError("Say what to search for.")
    job, logs, name = _log(dashboard, given)
    with _opened(job, logs[name]) as file:
        return log_excerpts.search(file, text, given.number("after") or 0)


def _rows(job: JobFolder, folder: Path, under: str) -> Iterator[dict[str, Any]]:
    """Yield a row for each file. `under` is `trial-I` for a trial's files on its sweep's page."""
    trial = {"trial": int(under.removeprefix("trial-"))} if under else {}
    for name, status in files.under(job, folder):
        # The key is quoted, because a file's name need not be UTF-8 and a query must be.
        names = {"name": os.path.join(under, name), "key": quote(os.fsencode(name))}
        yield names | {"size": status.st_size, "time": status.st_mtime} | trial


def _listing(subject: Subject, attempt: int | None) -> list[dict[str, Any]]:
    found, job = [], subject.job
    for kind, folder in subject.folders(attempt).items():
        has_trials = subject.is_sweep and kind == OUTPUTS
        sources = output_folders(job) if has_trials else [("", folder)]
        every = (row for under, source in sources for row in _rows(job, source, under))
        rows = list(itertools.islice(every, _MOST_LISTED))
        where, more = job.path if has_trials else folder, next(every, None) is not None
        found.append({"kind": kind, "folder": where, "rows": rows, "more": more})
    return found


def listing(dashboard: Dashboard, given: Given) -> list[dict[str, Any]]:
    """Return the files in each folder of outputs or checkpoints."""
    subject, attempt = Subject.of(dashboard, given), given.number("attempt")
    return dashboard.shared.get(
        ("files", subject, attempt), INTERVAL, lambda: _listing(subject, attempt)
    )


def _folder(subject: Subject, given: Given) -> Path:
    folders = subject.folders(given.number("attempt"))
    if given.text("kind") not in folders:
        raise DdpwError(f"kind must be one of: {', '.join(folders)}.")
    return folders[given.text("kind")]


def fetch(dashboard: Dashboard, given: Given) -> BackgroundTask:
    """Start to bring a job's outputs or checkpoints to this machine, in the background."""
    subject, kind = Subject.of(dashboard, given), given.text("kind")
    _folder(subject, given)

    def work(_: BackgroundTask) -> str:
        downloads.bring(subject.job, kind)
        return f"The {kind} of {subject.job.id} are here."

    return dashboard.tasks.start(f"Fetching the {kind} of {subject.job.id}", work)


def attachment(chunks: Iterable[bytes], name: str, size: int) -> Response:
    """Return a response that the browser saves as a file, and never shows.

    If it were shown, a job's HTML would run with the dashboard's rights.
    """
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    headers = {"Content-Disposition": disposition, "Content-Length": str(size)}
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    with file:
        # Send no more than `size` bytes, because the file may still be growing.
        while data := file.read(min(_CHUNK, size - file.tell())):
            yield data


def _send(job: JobFolder, path: Path) -> Response:
    try:
        file = files.open_inside(job, path)
    except OSError:
        raise NotFound(f"The folder of job {job.id} has no such file.") from None
    size = os.fstat(file.fileno()).st_size
    return attachment(_chunks(file, size), path.name, size)


def download(dashboard: Dashboard, given: Given) -> Response:
    subject, name = (
        Subject.of(dashboard, given),
        unquote(given.text("key"), errors="surrogateescape"),
    )
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise NotFound(f"The folder of job {subject.job.id} has no such file.")
    return _send(subject.job, _folder(subject, given) / name)


def download_log(dashboard: Dashboard, given: Given) -> Response:
    job, logs, name = _log(dashboard, given)
    return _send(job, logs[name])
