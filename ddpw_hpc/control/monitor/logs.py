"""Reading ranks' logs as text, and showing them as they grow."""

from __future__ import annotations

import codecs
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...store.folder import Attempt, JobFolder

_CHUNK = 1 << 20
_BAR_INTERVAL = 10.0


def prefix(rank: int, labelled: bool) -> str:
    return f"[rank {rank}] " if labelled else ""


def as_shown(line: str) -> str:
    """Return what was drawn last on a line that a progress bar redraws with carriage returns."""
    drawn = (part for part in reversed(line.replace("\x1b[A", "").split("\r")) if part.strip())
    return next(drawn, "") if "\r" in line else line


def tail_start(path: Path, count: int) -> int:
    """Return the offset of the last `count` lines, reading backwards and little more than those."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        end = file.seek(0, 2)
        if count == 0:
            return end
        end = max(0, end - 1)  # The last line may have its newline already.
        while end:
            start = file.seek(max(0, end - 65536))
            data = file.read(end - start)
            if (found := data.count(b"\n")) >= count:
                return start + len(data.rsplit(b"\n", count)[0]) + 1
            end, count = start, count - found
    return 0


class Reader:
    """A reader of whole lines from a growing file."""

    def __init__(self, path: Path, tail: int | None = None) -> None:
        """Start at the beginning of the file, or `tail` lines before its end."""
        self.unfinished = ""
        self._path, self._offset = path, 0 if tail is None else tail_start(path, tail)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def lines(self, *, to_end: bool = False) -> Iterator[str]:
        """Yield the lines that are new since the last call, and with `to_end` an unfinished one."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset)
                while data := file.read(_CHUNK):
                    self._offset += len(data)
                    *whole, rest = (self.unfinished + self._decoder.decode(data)).split("\n")
                    # A bar that never ends its line must not grow without bound.
                    self.unfinished = rest[max(rest.rstrip().rfind("\r"), 0) :]
                    yield from map(as_shown, whole)
                    if len(data) < _CHUNK:  # Caught up: give other ranks their turn.
                        break
        except FileNotFoundError:
            pass
        if to_end:
            rest, self.unfinished = self.unfinished + self._decoder.decode(b"", True), ""
            if as_shown(rest):
                yield as_shown(rest)


def lines(
    attempt: Attempt, world_size: int, rank: int | None, tail: int | None = None
) -> Iterator[str]:
    """Yield one rank's log lines, or those of all ranks in turn with their rank as a prefix."""
    for number in attempt.logged_ranks() if rank is None else [rank]:
        label = prefix(number, rank is None and world_size > 1)
        yield from (label + line for line in Reader(attempt.log(number), tail).lines(to_end=True))


def text(attempt: Attempt, world_size: int, rank: int | None, tail: int | None = None) -> str:
    return "".join(f"{line}\n" for line in lines(attempt, world_size, rank, tail))


def show(text: Iterable[str]) -> None:
    """Write lines to standard output, whatever its encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for line in text:
        sys.stdout.write(line.encode(encoding, "replace").decode(encoding) + "\n")
    sys.stdout.flush()


class Follower:
    """A printer of a job's new output, which moves on from one attempt to the next."""

    def __init__(
        self, job: JobFolder, rank: int | None, first: Attempt | None, tail: int | None = None
    ) -> None:
        """Start with the attempt `first`, or by default with the current launch's first."""
        self._job, self._rank = job, rank
        self._labelled = rank is None and job.platform.world_size > 1
        self._attempt = first
        self._readers: dict[int, Reader] = {}
        if first and tail is not None:
            shown = (number for number in first.logged_ranks() if rank in (None, number))
            self._readers = {number: Reader(first.log(number), tail) for number in shown}
        self._on_terminal = sys.stdout.isatty()
        self._bar, self._bar_time = "", time.monotonic()

    def pump(self, *, to_end: bool = False) -> None:
        """Print the output that has appeared since the last call."""
        for attempt in self._job.current().attempts():
            if self._attempt is None or attempt.number > self._attempt.number:
                if self._attempt:
                    self._read(to_end=True)
                    print(f"ddpw: attempt {attempt.number} begins", file=sys.stderr, flush=True)
                self._attempt, self._readers = attempt, {}
        self._read(to_end=to_end)

    def _read(self, *, to_end: bool) -> None:
        for rank in self._attempt.logged_ranks() if self._attempt else ():
            if self._attempt and self._rank in (None, rank):
                reader = self._readers.setdefault(rank, Reader(self._attempt.log(rank)))
                show(self._labelled_lines(rank, reader, to_end))
        self._show_bar()

    def _labelled_lines(self, rank: int, reader: Reader, to_end: bool) -> Iterator[str]:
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
