"""`ddpw top`: a live view that fits 80 columns."""

import os
import select
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer
from rich.console import Console, Group
from rich.text import Text

from ..control.reports.overview import Overview, Watch
from ..spec.errors import DdpwError
from ..spec.messages import printable
from ..spec.units import show_seconds
from ..store.home import Home
from . import output

_WIDTHS = {"ID": 10, "NAME": 16, "STATE": 9, "TARGET": 10, "TIME": 11, "USE": 18}
_BAR = 20


def top(
    interval: Annotated[str, typer.Option(metavar="SPAN", help="The pause between looks.")] = "2s",
    once: Annotated[bool, typer.Option("--once", help="Print one view, as in a pipe.")] = False,
    as_json: output.AsJson = False,
) -> None:
    """Watch your jobs live in this terminal.

    It shows why each waits, its progress, its latest metric and what it uses.
    """
    if not 0.2 <= (pause := output.seconds("--interval", interval)) <= 86400:
        raise DdpwError(f"--interval must be from 0.2 s to a day, not {interval!r}.")
    watch, console = Watch(Home.default()), Console(no_color=bool(os.environ.get("NO_COLOR")))
    if as_json:
        output.print_json(watch.look(ended=10))
    elif once or not sys.stdout.isatty():
        console.print(Group(*_lines(watch.look(ended=10), console.width)))
    else:
        _live(watch, console, pause)


def _live(watch: Watch, console: Console, interval: float) -> None:
    from rich.live import Live

    with (
        suppress(KeyboardInterrupt),
        _keys(),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            lines = list(_lines(watch.look(ended=console.height // 2), console.width))
            room = max(console.height - 1, 2)
            foot = "q quits" + ". A taller window shows more" * (len(lines) > room)
            live.update(Group(*lines[:room], Text(foot, "dim")), refresh=True)
            ready = select.select([sys.stdin] if sys.stdin.isatty() else [], [], [], interval)[0]
            if ready and os.read(sys.stdin.fileno(), 1) in (b"q", b"Q", b""):
                return


@contextmanager
def _keys() -> Iterator[None]:
    """Within the block, make the terminal pass on each key at once, without echoing it."""
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin) if sys.stdin.isatty() else None
    try:
        if before:
            tty.setcbreak(sys.stdin)
        yield
    finally:
        if before:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def _text(value: object, style: str = "") -> Text:
    return Text(printable(value), style, no_wrap=True, overflow="ellipsis")


def _row(cells: list[Text], width: int) -> Text:
    widths = _WIDTHS | {"NAME": _WIDTHS["NAME"] + min(max(width - 80, 0), 24)}
    for cell, room in zip(cells, widths.values(), strict=True):
        cell.truncate(room, overflow="ellipsis", pad=True)
    return _text(" ").join(cells)


def _lines(overviews: list[Overview], width: int) -> Iterator[Text]:
    states = Counter(str(g.job.state) for g in overviews if not g.job.state.is_final)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    yield _text(f"{time.strftime('%H:%M:%S')}  {counts or 'No job is running or waiting.'}", "bold")
    if not overviews:
        yield _text("Start one with `ddpw submit SCRIPT.py`.")
        return
    yield _row([_text(heading, "bold") for heading in _WIDTHS], width)
    for overview in overviews:
        job = overview.job
        cells = (job.id, job.name, job.state, job.target, job.seconds and show_seconds(job.seconds))
        styles = ("", "", output.COLOURS.get(job.state, ""), "", "", "")
        yield _row(list(map(_text, (*cells, overview.use), styles)), width)
        for note in filter(
            None, (_progress(overview), job.message.partition("\n")[0], overview.metric)
        ):
            yield _text(f"  {note}", "dim" if job.state.is_final else "")


def _progress(overview: Overview) -> str:
    if not (trials := overview.job.trials):
        return ""
    filled = _BAR * (trials.completed + trials.failed) // max(trials.total, 1)
    return f"[{'#' * filled:.<{_BAR}}] {trials}"
