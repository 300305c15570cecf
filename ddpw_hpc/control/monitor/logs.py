"""Reading ranks' logs as text."""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from ...spec.errors import StoreError
from ...store.folder import Attempt
from ...store.outages import patiently

_CHUNK = 1 << 20
_SHORT = 1 << 16


def prefix(rank: int, labelled: bool) -> str:
    return f"[rank {rank}] " if labelled else ""


def as_shown(line: str) -> str:
    """Return what was drawn last on a line that a progress bar redraws with carriage returns."""
    drawn = (part for part in reversed(line.replace("\x1b[A", "").split("\r")) if part.strip())
    return next(drawn, "") if "\r" in line else line


def tail_start(path: Path, count: int) -> int:
    """Return the offset of the last `count` lines, reading backwards and little more than those."""
    try:
        return patiently(lambda: _tail_start(path, count), path)
    except FileNotFoundError:
        return 0
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error


def _tail_start(path: Path, count: int) -> int:
    with open(path, "rb") as file:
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
    """A reader of whole lines from a growing file, which stays open until `close` or its end."""

    def __init__(self, path: Path, tail: int | None = None) -> None:
        """Start at the beginning of the file, or `tail` lines before its end."""
        self._path, self._offset = path, 0 if tail is None else tail_start(path, tail)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._file: io.FileIO | None = None
        self._pieces: list[str] = []
        """The line that has not ended yet."""
        self._length = self._trimmed_length = 0

    @property
    def unfinished(self) -> str:
        """The line that has not ended yet, or the start of it if it is very long."""
        return self._pieces[0][:_SHORT] if self._pieces else ""

    def lines(self, *, to_end: bool = False) -> Iterator[str]:
        """Yield the lines that are new since the last call, and with `to_end` an unfinished one."""
        while data := self._read():
            *whole, rest = self._decoder.decode(data).split("\n")
            if whole:
                whole[0] = self._take() + whole[0]
            self._keep(rest)
            yield from map(as_shown, whole)
            if len(data) < _CHUNK:  # Caught up: give other ranks their turn.
                break
        if to_end:
            self.close()
            if last := as_shown(self._take() + self._decoder.decode(b"", True)):
                yield last

    def close(self) -> None:
        """Close the file. The next call of `lines` opens it again, and goes on where it was."""
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()

    def _read(self) -> bytes:
        try:
            data = patiently(self._next_chunk, self._path)
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from error
        self._offset += len(data)
        return data

    def _next_chunk(self) -> bytes:
        try:
            self._file = self._file or io.FileIO(self._path)
            return os.pread(self._file.fileno(), _CHUNK, self._offset)
        except OSError:
            self.close()  # A stale handle stays stale.
            raise

    def _keep(self, text: str) -> None:
        """Add to the unfinished line, and drop what a progress bar has drawn over.

        A long line is joined only when it has doubled, so that its cost is linear in its length.
        """
        self._pieces.append(text)
        self._length += len(text)
        if self._length <= _SHORT or self._length > 2 * self._trimmed_length:
            line = "".join(self._pieces)
            self._pieces = [line[max(line.rstrip().rfind("\r"), 0) :]]
            self._length = self._trimmed_length = len(self._pieces[0])

    def _take(self) -> str:
        line, self._pieces = "".join(self._pieces), []
        self._length = self._trimmed_length = 0
        return line


def lines(
    attempt: Attempt, world_size: int, rank: int | None, tail: int | None = None
) -> Iterator[str]:
    """Yield one rank's log lines, or those of all ranks in turn with their rank as a prefix."""
    for number in attempt.logged_ranks() if rank is None else [rank]:
        label = prefix(number, rank is None and world_size > 1)
        with closing(Reader(attempt.log(number), tail)) as reader:
            yield from (label + line for line in reader.lines(to_end=True))


def text(attempt: Attempt, world_size: int, rank: int | None, tail: int | None = None) -> str:
    return "".join(f"{line}\n" for line in lines(attempt, world_size, rank, tail))


def show(text: Iterable[str]) -> None:
    """Write lines to standard output, whatever its encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for line in text:
        sys.stdout.write(line.encode(encoding, "replace").decode(encoding) + "\n")
    sys.stdout.flush()
