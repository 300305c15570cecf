"""Showing a job's logs as they grow."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Iterator

from ...store.folder import Attempt
from ...store.schema import End
from .log_files import LogFiles
from .logs import Reader, as_shown, prefix, show
from .watch import Watch

_BAR_INTERVAL = 10.0
_MOST_KEPT_OPEN = 128


class Follower:
    """A printer of a job's new output, which moves on from one attempt to the next.

    It keeps the logs open, so that checking them for output costs the file server nothing. Each
    look at the job reopens one of them in turn, which makes NFS check that log's size.
    """

    def __init__(self, watch: Watch, files: LogFiles, first: Attempt | None) -> None:
        """Start with the attempt `first`, or by default with the current launch's first."""
        self._watch, self._files = watch, files
        self._labelled = files.rank is None and watch.job.platform.world_size > 1
        self._attempt, self._looks = first, 0
        self._readers: dict[int, Reader] = {}
        self._on_terminal = sys.stdout.isatty()
        self._bar, self._bar_time = "", time.monotonic()
        if first and files.tail is not None:
            files.fetch([first])
            self._find_logs(first, files.tail)

    def pump(self) -> None:
        """Print the output that has appeared since the last call."""
        if is_new_look := self._looks != self._watch.looks:
            self._looks = self._watch.looks
            self._move_on(self._watch.attempts)
            if self._attempt:
                self._files.keep_up(self._attempt)
                self._find_logs(self._attempt)
            if kept := list(self._readers.values())[:_MOST_KEPT_OPEN]:
                kept[self._looks % len(kept)].close()
        for position, (rank, reader) in enumerate(self._readers.items()):
            if position < _MOST_KEPT_OPEN or is_new_look:
                show(self._labelled_lines(rank, reader, to_end=False))
                if position >= _MOST_KEPT_OPEN:
                    reader.close()
        self._show_bar()

    def finish(self, end: End) -> None:
        """Print the rest of the output of a job that has ended."""
        self._move_on(self._watch.job.current().attempts())
        self._drain(end)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def _move_on(self, attempts: list[Attempt]) -> None:
        """Make the last of `attempts` the one to follow, after printing the rest of the others."""
        for attempt in attempts:
            if self._attempt and attempt.number > self._attempt.number:
                self._drain(None)
                print(f"ddpw: attempt {attempt.number} begins", file=sys.stderr, flush=True)
            if self._attempt is None or attempt.number >= self._attempt.number:
                self._attempt = attempt

    def _find_logs(self, attempt: Attempt, tail: int | None = None) -> None:
        folder = self._files.folder(attempt)
        for rank in folder.logged_ranks():
            if self._files.rank in (None, rank) and rank not in self._readers:
                self._readers[rank] = Reader(folder.log(rank), tail)

    def _drain(self, end: End | None) -> None:
        """Print all that is left of the attempt, which is over, and forget its logs."""
        if self._attempt is None:
            return
        attempt = Attempt(self._attempt.path, self._attempt.number)  # Its names may have changed.
        self._files.fetch([attempt], whole=True)
        self._files.complete(attempt, attempt.end() or end or End("requeued"))
        self._find_logs(attempt)
        self.close()
        for rank, reader in sorted(self._readers.items()):
            show(self._labelled_lines(rank, reader, to_end=True))
        self._readers = {}

    def _labelled_lines(self, rank: int, reader: Reader, *, to_end: bool) -> Iterator[str]:
        for line in reader.lines(to_end=to_end):
            if self._on_terminal and self._bar:
                sys.stdout.write("\r\x1b[K")
                self._bar = ""
            yield prefix(rank, self._labelled) + line

    def _show_bar(self) -> None:
        """Show the first unfinished line, which is usually a progress bar.

        A terminal has it redrawn in place. Elsewhere only a bar is printed, and only at intervals.
        """
        unfinished = ((rank, r.unfinished) for rank, r in sorted(self._readers.items()))
        rank, text = next(((rank, text) for rank, text in unfinished if text.strip()), (0, ""))
        bar = prefix(rank, self._labelled) + as_shown(text)
        if not text or bar == self._bar:
            return
        if self._on_terminal:
            sys.stdout.write("\r\x1b[K" + bar[: shutil.get_terminal_size().columns - 1])
            sys.stdout.flush()
            self._bar = bar
        elif "\r" in text and time.monotonic() - self._bar_time > _BAR_INTERVAL:
            show([bar])
            self._bar, self._bar_time = bar, time.monotonic()
