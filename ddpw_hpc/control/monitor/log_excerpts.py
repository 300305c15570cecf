"""Reading parts of a log by offset, in bounded memory however long the log or its lines are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import BinaryIO

from .logs import as_shown

_WINDOW = 1 << 16
_CHUNK = 1 << 20
_MOST_SEARCHED = 1 << 28
_MOST_MATCHES = 200
_CONTEXT = 200
_ESCAPE = rb"\x1b\[[0-9;:?]*[A-Za-z]"
_ESCAPES = re.compile(_ESCAPE)
_DRAWN_OVER = re.compile(rb"\r[^\n]*?[^\s]")


@dataclass(frozen=True)
class Excerpt:
    """The lines between two byte offsets of a log whose length is `size`."""

    start: int
    end: int
    """Where `lines` end, and the next excerpt starts."""
    size: int
    lines: list[str]
    unfinished: str = ""
    """The text after `lines`, if the log ends there without a newline."""


@dataclass(frozen=True)
class Search:
    """The result of searching part of a log."""

    matches: list[tuple[int, str]]
    """The offset and text of each matching line."""
    resume: int | None
    """The offset at which to continue the search, or None at the log's end."""
    size: int


def _shown(line: bytes) -> str:
    return as_shown(_ESCAPES.sub(b"", line).decode(errors="replace"))


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _excerpt(start: int, data: bytes, size: int, *, is_closed: bool) -> Excerpt:
    """Split `data` into an Excerpt. With `is_closed`, text after the last newline is a line too."""
    *whole, rest = data.split(b"\n")
    if is_closed and rest:
        whole, rest = [*whole, rest], b""
    end = start + len(data) - len(rest)
    unfinished = _shown(rest) if start + len(data) == size else ""
    return Excerpt(start, end, size, list(map(_shown, whole)), unfinished)


def after(file: BinaryIO, start: int) -> Excerpt:
    """Return the excerpt that begins at `start`. A line longer than the window comes in pieces."""
    size = file.seek(0, 2)
    start = min(start, size)
    data = _read(file, start, min(_WINDOW, size - start))
    return _excerpt(start, data, size, is_closed=len(data) == _WINDOW and b"\n" not in data)


def before(file: BinaryIO, end: int | None = None) -> Excerpt:
    """Return the excerpt that stops at `end`, which is by default the end of the log."""
    size = file.seek(0, 2)
    stop = size if end is None else min(end, size)
    start = max(stop - _WINDOW, 0)
    data = _read(file, start, stop - start)
    cut = data.find(b"\n", 0, -1) + 1 if start else 0
    return _excerpt(start + cut, data[cut:], size, is_closed=end is not None)


def search(file: BinaryIO, text: str, start: int = 0) -> Search:
    """Find the lines from `start` on that show `text`, ignoring the case of ASCII letters.

    Colours do not count, and nor does text that a progress bar has drawn over. One call reads a
    limited number of bytes and matches. Continue from the result's `resume`.
    """
    wanted, size = text.encode(errors="replace").lower(), file.seek(0, 2)
    letters = (re.escape(bytes([byte])) for byte in wanted)
    pattern = re.compile(b"%s|(%s)" % (_ESCAPE, (b"(?:%s)*" % _ESCAPE).join(letters)))
    matches: list[tuple[int, str]] = []
    position = start
    while position < min(size, start + _MOST_SEARCHED) and len(matches) < _MOST_MATCHES:
        data, at = _read(file, position, _CHUNK + len(wanted) + _WINDOW).lower(), 0
        # The plain search is many times faster than the pattern, and rules most chunks out.
        is_there = wanted in (_ESCAPES.sub(b"", data) if b"\x1b" in data else data)
        for hit in pattern.finditer(data) if is_there else ():
            if len(matches) == _MOST_MATCHES or hit.start() >= _CHUNK:
                break
            if hit[1] and hit.start() >= at:
                first, line, is_seen = _line_at(file, position + hit.start(), len(hit[1]))
                if is_seen and wanted in _ESCAPES.sub(b"", line).lower():
                    matches.append((first, _shown(line)))
                at = first + len(line) - position
        position += at if len(matches) == _MOST_MATCHES else max(at, _CHUNK)
    return Search(matches, position if position < size else None, size)


def _line_at(file: BinaryIO, hit: int, length: int) -> tuple[int, bytes, bool]:
    """Return the line around a hit, cut to `_CONTEXT` on either side, after its offset.

    The last value says whether the line stays on the screen.
    """
    reach = min(hit, _CONTEXT)
    head = re.split(rb"[\r\n]", _read(file, hit - reach, reach))[-1]
    match, rest = file.read(length), file.read(2 * _CONTEXT)
    tail = re.split(rb"[\r\n]", rest)[0]
    is_seen = not _DRAWN_OVER.match(_ESCAPES.sub(b"", rest[len(tail) :]))
    return hit - len(head), head + match + tail[:_CONTEXT], is_seen
