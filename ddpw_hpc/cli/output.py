"""Tables, JSON and exit codes. Users' text is never taken for markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from ..control.reports import explanation, file_remarks
from ..control.reports.json_values import jsonable
from ..control.sweep import Sweep
from ..control.trial import Trial
from ..spec.errors import DdpwError, StoreError
from ..spec.messages import plural, printable, say
from ..spec.units import parse_seconds
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.schema import End

COLOURS = {
    "running": "cyan",
    "pending": "yellow",
    "completed": "green",
    "failed": "red",
    "timeout": "red",
    "cancelled": "dim",
    "unknown": "magenta",
}
_LONGEST_WHOLE_WORD = 16


def _complete(incomplete: str) -> list[tuple[str, str]]:
    found = []
    for job in Home.default().jobs():
        with suppress(StoreError):
            if job.id.startswith(incomplete):
                found.append((job.id, job.manifest.name))
    return found[:50]


_KEY_HELP = "A job's id, a unique prefix of it, its name or its Slurm id."
Key = Annotated[str, typer.Argument(metavar="ID", autocompletion=_complete, help=_KEY_HELP)]
Keys = Annotated[list[str], typer.Argument(metavar="ID", autocompletion=_complete, help=_KEY_HELP)]
TrialIndex = Annotated[
    int | None,
    typer.Option("--trial", metavar="N", min=0, help="One trial of a sweep, counted from 0."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def seconds(flag: str, text: str) -> float:
    """Return the seconds in a flag's value, such as `90m`. A bare number is seconds."""
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    try:
        return parse_seconds(text, bare_unit=1)
    except ValueError:
        raise DdpwError(f"{flag} takes seconds, or a span such as 90m, not {text!r}.") from None


def trial_of(job: JobFolder, index: int) -> Trial:
    """Return the trial that `--trial` names, or raise if the job has no such trial."""
    if not job.manifest.sweep:
        raise DdpwError(f"--trial is for sweeps, and {job.id} is a single job.")
    if index >= (count := len(Sweep(job))):
        raise DdpwError(
            f"{job.id} has {plural(count, 'trial')}, counted from 0, so no trial {index}."
        )
    return Sweep(job)[index]


def print_json(value: Any) -> None:
    print(json.dumps(jsonable(value), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. On a terminal too narrow for its columns, each row becomes a paragraph."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def styled(heading: str, cell: str) -> Text:
        return Text(cell, COLOURS.get(cell, "") if heading == "STATE" else "")

    console = Console(width=None if sys.stdout.isatty() else 10_000)
    cells = [list(map(printable, row)) for row in rows]
    table = Table(box=None, pad_edge=False, header_style="bold")
    if widths := _widths([list(map(printable, headings)), *cells], console.width):
        for heading, width in zip(headings, widths, strict=True):
            table.add_column(Text(heading), width=width, overflow="fold")
        for row in cells:
            table.add_row(*map(styled, headings, row))
    else:
        table.show_header = False
        table.add_column(style="bold", overflow="fold")
        table.add_column(overflow="fold")
        for row in cells:
            if table.row_count:
                table.add_row()
            for heading, cell in zip(headings, row, strict=True):
                if cell:
                    table.add_row(Text(heading), styled(heading, cell))
    console.print(table)


def _widths(rows: list[list[str]], room: int) -> list[int] | None:
    """Return column widths that fit into `room`, or None if short words would have to break.

    The columns with the most to spare are narrowed first.
    """
    from rich.cells import cell_len

    columns = list(zip(*rows, strict=True))
    widths = [max(1, *map(cell_len, column)) for column in columns]
    excess = sum(widths) + 2 * (len(widths) - 1) - room
    if excess <= 0:
        return widths
    longest = (max(map(cell_len, " ".join(column).split()), default=1) for column in columns)
    least = [min(word, _LONGEST_WHOLE_WORD) for word in longest]
    if excess > sum(widths) - sum(least):
        return None
    for _ in range(excess):
        widths[max(range(len(widths)), key=lambda n: widths[n] - least[n])] -= 1
    return widths


def exit_as(job: JobFolder, end: End) -> NoReturn:
    """Exit with the job's exit code, after saying how it ended if it did not complete."""
    for line in file_remarks.lines(job, only_surprises=True):
        say(line)
    if end.reason != "completed":
        say(
            f"{'sweep' if job.manifest.sweep else 'job'} {job.id} ({job.manifest.name}) "
            f"{explanation.ending(job, end)}"
        )
    raise typer.Exit(end.exit_code)
