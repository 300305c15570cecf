"""Redirecting Python's file functions, so that a view behaves like the project that it shows.

Whatever a task writes through the view goes straight to the project, and the view shows it from
then on. A name that has appeared in the project is found, and a linked folder is a folder. Paths
that lie neither in the view nor in the project are passed through.
"""

from __future__ import annotations

import _thread
import builtins
import io
import os
import posix
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from . import moving, notes
from .paths import Spot, View, status_of

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_PATH_KEYWORDS = ("file", "filename", "path", "database", "src", "dst", "f1", "f2")
Call = Callable[..., Any]
_moving_threads: set[int] = set()
"""The threads that are moving a stray, and must see the files as they are."""


class _Redirected:
    """One replaced function. Unlike a Python function, it never turns into a method."""

    def __init__(self, module: Any, name: str, handle: Call) -> None:
        self.__wrapped__, self._handle = getattr(module, name), handle
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name
        self.__doc__ = self.__wrapped__.__doc__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        is_relative = any(options.get(k) is not None for k in options if "dir_fd" in k)
        if is_relative or _thread.get_ident() in _moving_threads:
            return self.__wrapped__(*arguments, **options)
        arguments += tuple(options.pop(name) for name in _PATH_KEYWORDS if name in options)
        return self._handle(self.__wrapped__, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


def _absolute(path: Any) -> str:
    """Return a path from the root on. A descriptor, bytes or anything else gives an empty one."""
    try:
        text = os.fspath(path)
        if not isinstance(text, str) or not text or "\0" in text:
            return ""
        return text if text.startswith("/") else f"{posix.getcwd()}/{text.removeprefix('./')}"
    except (TypeError, OSError):
        return ""


class _Entry:
    """What `scandir` gives for a link in the view: the original, under the path that was listed."""

    def __init__(self, original: os.DirEntry[str], path: str) -> None:
        self.name, self.path, self._original = original.name, path, original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __fspath__(self) -> str:
        return self.path


class _Entries:
    """What `scandir` returns for a folder that the view holds."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Calls:
    """The redirections. Each takes the function that it replaces, and that function's arguments."""

    def __init__(self, view: View) -> None:
        self._view = view

    def _spot(self, path: Any) -> Spot | None:
        """Return where a path into the view leads, or None for any other path."""
        original = self._view.original(_absolute(path))
        if not original:
            return None
        if not (spot := self._view.find(original)).is_held:
            self._view.link(spot.entry)  # The task may hand the path to code that is not Python.
        return spot

    def _latest(self, path: Any) -> Any:
        """Return the view's path for a path in the project that leads to a stray, else `path`."""
        full = os.path.normpath(_absolute(path))
        return self._view.base + full if self._view.stray_on(full) else path

    def _bring_home(self, path: Any, *, or_its_folder: bool) -> None:
        """Move a stray to the project, where it can be renamed or removed like any file."""
        view, full = self._view, os.path.normpath(_absolute(path))
        original = view.original(full) or full
        if (stray := view.stray_on(original)) and (or_its_folder or stray == original):
            _moving_threads.add(_thread.get_ident())
            try:
                moving.bring_home(view, stray)
            finally:
                _moving_threads.discard(_thread.get_ident())

    def look(self, call: Call, path: Any, *more: Any, **options: Any) -> Any:
        spot = self._spot(path := self._latest(path))
        return call(spot.path if spot and not spot.is_held else path, *more, **options)

    def resolve(self, call: Call, path: Any, **options: Any) -> Any:
        """Lead to the original only for what was there before the task.

        The path of old data is then the same in every job, as caches need it to be. What the task
        creates stays below the folder that it was created in, which `tarfile` checks, for one.
        """
        resolved = call(path, **options)
        spot = self._spot(resolved)
        return call(spot.path) if spot and self._view.is_early(spot.entry) else resolved

    def compare(self, call: Call, *paths: Any) -> Any:
        """Count a frozen file and its original as the same file."""
        originals = [self._view.original(_absolute(path)) or path for path in paths]
        return call(*originals) if all(map(os.path.exists, originals)) else call(*paths)

    def _entries(self, path: Any) -> list[Any] | None:
        """Return the entries of a folder that the view was built with, or None for any other."""
        spot = self._spot(path)
        if not spot:
            self._show_strays(os.path.normpath(_absolute(path)))
        if not spot or not spot.is_held or not self._view.is_frozen(spot.entry):
            return None
        self._view.fill(spot.entry)
        originals = {}
        with suppress(OSError):
            originals = {entry.name: entry for entry in posix.scandir(spot.path)}
        entries: list[Any] = []
        for entry in posix.scandir(os.fspath(path)):
            if not entry.is_symlink() or self._view.find(f"{spot.entry}/{entry.name}").is_held:
                entries.append(entry)
            elif entry.name in originals:
                entries.append(_Entry(originals[entry.name], entry.path))
        return entries

    def _show_strays(self, folder: str) -> None:
        """Link to the strays of a folder in the project now, since the agent takes a moment."""
        view = self._view
        if stray := view.stray_on(folder):
            moving.show(view, stray)
        elif view.in_project(folder) and view.is_frozen(folder):
            with suppress(OSError):
                for name in {*posix.listdir(view.base + folder)} - {*posix.listdir(folder)}:
                    moving.show(view, f"{folder}/{name}")

    def scan(self, call: Call, path: Any = ".") -> Any:
        entries = self._entries(path)
        return call(path) if entries is None else _Entries(entries)

    def list(self, call: Call, path: Any = ".") -> Any:
        entries = self._entries(path)
        return call(path) if entries is None else [entry.name for entry in entries]

    def open(self, call: Call, path: Any, *more: Any, **options: Any) -> Any:
        if options.get("opener"):  # It decides what is opened, and most likely calls os.open.
            return call(path, *more, **options)
        mode = more[0] if more else options.get("mode", options.get("flags", "r"))
        if isinstance(mode, int):
            writes, replaces = bool(mode & _WRITING), bool(mode & os.O_TRUNC)
        else:
            writes, replaces = bool(set(str(mode)) & set("wax+")), "w" in str(mode)
        if writes:
            return self._change(lambda to: call(to, *more, **options), [path], replaces)
        return self._read(lambda to: call(to, *more, **options), self._latest(path))

    def _read(self, call: Call, path: Any) -> Any:
        view, full = self._view, _absolute(path)
        spot = self._spot(full)
        for spelt, named in view.named.items() if not spot else ():
            if f"{full}/".startswith(f"{spelt}/"):
                inner = view.find(named + full[len(spelt) :])
                if inner.is_held and view.is_edited_by_hand(inner.path):
                    spot, path = inner, view.base + inner.path
        if spot and spot.is_held:
            opened = call(path)
            if view.is_frozen(spot.path) and view.is_edited(spot.path):
                view.note(notes.READ_FROZEN, spot.path)
            return opened
        opened = call(spot.path if spot else path)
        if spot or view.in_project(full):
            with suppress(OSError, AttributeError):
                found = posix.fstat(opened if isinstance(opened, int) else opened.fileno())
                view.note_reading(spot.path if spot else os.path.normpath(full), found)
        return opened

    def _change(self, call: Call, paths: Any, replaces: bool = False) -> Any:
        """Call with each of `paths` turned into its original, and then bring the view up to date.

        With `replaces`, the call overwrites the last of them.
        """
        view, targets, spots = self._view, [], []
        paths = [self._latest(path) for path in paths]
        for path in paths:
            full = _absolute(path)
            original = view.original(full)
            spot = view.find(original or full) if original or view.in_project(full) else None
            if spot and original and self._stays(spot):
                return call(*paths)
            targets.append(spot.path if spot and original else path)
            if spot:
                spots.append((spot, bool(original) or spot.is_held))
            if spot and original and not status_of(folder := os.path.dirname(spot.entry)):
                os.makedirs(folder, exist_ok=True)  # It was there at submission.
        if replaces and spots and targets[-1] is not paths[-1]:
            view.note_overwriting(spots[-1][0])
        result = call(*targets)
        for spot, is_of_note in spots:
            if is_of_note:
                view.note(notes.WROTE, spot.entry)
            if spot.path.rstrip("/") == spot.entry:
                view.follow(spot.entry)
        return result

    def _stays(self, spot: Spot) -> bool:
        """Whether a change belongs in the view: to a stray, in a stray folder, or to our `.git`."""
        is_beyond = spot.is_held and spot.path != spot.entry
        beside = (spot.entry, spot.entry.rpartition("/")[0])
        return is_beyond or any(map(self._view.is_stray, beside))

    def change(self, call: Call, path: Any, *more: Any, **options: Any) -> Any:
        return self._change(lambda to: call(to, *more, **options), [path])

    def remove(self, call: Call, path: Any, *more: Any, **options: Any) -> Any:
        self._bring_home(path, or_its_folder=False)
        return self.change(call, path, *more, **options)

    def connect(self, call: Call, path: Any, *more: Any, **options: Any) -> Any:
        """Open the original of a database, since other jobs may have it open too."""
        if not self._view.original(_absolute(path)):
            return call(path, *more, **options)
        return self.change(call, path, *more, **options)

    def move(self, call: Call, *paths: Any, **options: Any) -> Any:
        for path in paths:  # The view and the project may be on different file systems.
            self._bring_home(path, or_its_folder=True)
        return self._change(lambda *to: call(*to, **options), paths, replaces=True)

    def link(self, call: Call, target: Any, *more: Any, **options: Any) -> Any:
        """Make a link. It points at the original, because it will outlast the view."""
        if not more:
            return call(target, **options)
        is_relative = call is posix.symlink and not os.path.isabs(target)
        spot = None if is_relative else self._spot(target)
        target = spot.path if spot and not self._stays(spot) else target
        return self._change(lambda to: call(target, to, *more[1:], **options), more[:1])


def redirect(view: View, when_imported: Call) -> None:
    """Replace the file functions of this interpreter, unless that has been done."""
    if type(builtins.open).__name__ == _Redirected.__name__:
        return
    calls = _Calls(view)
    table: list[tuple[Any, str, Call]] = [
        (io, "open", calls.open),
        (os, "open", calls.open),
        (os, "stat lstat access", calls.look),
        (os, "scandir", calls.scan),
        (os, "listdir", calls.list),
        (os, "mkdir truncate utime chmod", calls.change),
        (os, "remove unlink rmdir", calls.remove),
        (os, "rename replace", calls.move),
        (os, "symlink link", calls.link),
        (os.path, "realpath", calls.resolve),
        (os.path, "samefile", calls.compare),
        (shutil, "rmtree", calls.remove),
    ]
    new = {}
    for module, names, handle in table:
        for name in names.split():
            old = getattr(module, name)
            new[id(old)] = _Redirected(module, name, handle)
            vars(new[id(old)]).update(getattr(old, "__dict__", {}))
            setattr(module, name, new[id(old)])
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([new[id(old)] for old in able if id(old) in new])
    builtins.open = io.open

    def redirect_databases(sqlite3: Any) -> None:
        sqlite3.connect = sqlite3.dbapi2.connect = _Redirected(sqlite3, "connect", calls.connect)

    when_imported("sqlite3", redirect_databases)
    # Python 3.10 and 3.13 keep copies of these functions for pathlib. Other versions have neither.
    for module_name, name in (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber")):
        holder = getattr(sys.modules.get(module_name), name, None)
        for key in dir(holder) if holder else ():
            if replacement := new.get(id(getattr(holder, key))):
                setattr(holder, key, replacement)
