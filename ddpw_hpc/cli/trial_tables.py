"""A sweep's table: on the screen, as CSV or as JSON."""

import sys
from typing import Annotated

import typer

from ..control.reports import sweep_table
from ..control.reports.json_values import jsonable
from ..control.sweep import Sweep
from ..store.folder import JobFolder
from . import output

AsCsv = Annotated[bool, typer.Option("--csv", help="Print a sweep's table as CSV.")]


def show(job: JobFolder, *, as_json: bool, as_csv: bool, sort: str = "trial") -> None:
    """Print a sweep's table, sorted by the column `sort`."""
    rows = jsonable(Sweep(job).table())
    flat = sweep_table.flatten(rows)
    order, columns = sweep_table.order(flat, sort), sweep_table.columns(flat)
    lines = (
        [sweep_table.cell(flat[position].get(column)) for column in columns] for position in order
    )
    if as_json:
        output.print_json([rows[position] for position in order])
    elif as_csv:
        sweep_table.write_csv(sys.stdout, (columns, *lines))
    else:
        short = (
            [cell if len(cell) <= 100 else f"{cell[:97]}..." for cell in line] for line in lines
        )
        output.print_table(
            [c.upper() if c in sweep_table.OWN_COLUMNS else c for c in columns], short
        )
