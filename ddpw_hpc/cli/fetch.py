"""`ddpw fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from ..control.monitor import downloads
from ..control.monitor.status import status
from ..spec.messages import plural, say, warn
from ..store import mirror, records
from ..store.changes import CHECKPOINTS, LOGS, OUTPUTS, RESULTS
from ..store.file_choice import EVERY_FILE, FileChoice
from ..store.home import Home
from . import output
from .output import AsJson, Key


def fetch(
    key: Key,
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="FOLDER", help="Copy the outputs here as well.", show_default=False),
    ] = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="The checkpoints instead of the outputs.")
    ] = False,
    as_json: AsJson = False,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only the files that match, such as '*.json'."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Not the files that match.")
    ] = None,
) -> None:
    """Bring a job's outputs, results and logs to this machine.

    It prints where the outputs are. After a break, it goes on where it stopped.
    """
    from ..control.sweep import output_folders

    job, choice = Home.default().find(key), FileChoice.of(include or (), exclude or ())
    if not status(job).end:
        warn(f"job {job.id} has not ended, so its files may still change.")
    for kind in [CHECKPOINTS] if checkpoints else [OUTPUTS, RESULTS, LOGS]:
        downloads.bring(job, kind, choice=choice)
    sources = {"": job.checkpoints} if checkpoints else dict(output_folders(job))
    chosen = [
        (source / name, str(Path(under, name)))
        for under, source in sources.items()
        for name in (mirror.files_in(source) if folder or choice != EVERY_FILE else ())
        if choice.takes(name, under)
    ]
    if not chosen and choice != EVERY_FILE:
        warn(f"no file of job {job.id} fits these patterns.")
    if folder:
        with records.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        for file, name in chosen:
            mirror.copy_out(file, folder, name)
        say(f"copied {plural(len(chosen), 'file')}.")
    where = folder or (job.path if len(sources) > 1 else sources[""])
    output.print_json({"id": job.id, "folder": where}) if as_json else print(where)
