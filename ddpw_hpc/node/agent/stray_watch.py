"""Noticing at once, and without asking the file server, what this node writes into the view."""

from __future__ import annotations

import ctypes
import os
import struct

from ...machine.signals import Events
from ...view import building, moving
from ...view.paths import View

_EVENT = struct.Struct("iIII")
_GOES = 0x40 | 0x200  # IN_MOVED_FROM and IN_DELETE
_NAMES_CHANGE = _GOES | 0x80 | 0x100  # Also IN_MOVED_TO and IN_CREATE
_MOST_FOLDERS = 500


def watch(view: View, events: Events) -> None:
    """Show each new stray in the project. Without inotify, strays appear at the attempt's end."""
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_CLOEXEC) if hasattr(libc, "inotify_init1") else -1
    if descriptor < 0:
        return
    nearest = sorted(building.held_folders(view), key=lambda folder: folder.count("/"))
    folders = {
        libc.inotify_add_watch(descriptor, os.fsencode(view.base + folder), _NAMES_CHANGE): folder
        for folder in nearest[:_MOST_FOLDERS]
    }

    def on_events(data: bytes) -> None:
        start, paths, gone = 0, set(), set()
        while start < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, start)
            start += _EVENT.size + length
            if length and number in folders:
                name = data[start - length : start].rstrip(b"\0")
                paths.add(path := f"{folders[number]}/{os.fsdecode(name)}")
                gone |= {path} if mask & _GOES else set()
        for path in paths:
            moving.show(view, path)
            if (
                path in gone
                and path + moving.CLAIMED not in paths
                and os.path.dirname(path) not in gone
            ):
                view.note_removal(path)

    events.watch(descriptor, on_events, lasting=True)
