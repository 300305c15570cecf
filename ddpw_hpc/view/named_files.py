"""The frozen files that a job's command line names, which are read as they were submitted."""

from __future__ import annotations

import os
from collections.abc import Container

from . import notes
from .paths import View


def with_frozen_files(view: View, frozen: Container[str], words: list[str]) -> list[str]:
    """Record which of the `frozen` files and folders `words` name, and return the words to run.

    A word is rewritten only if its file has been edited by now, because programs also build other
    names from their arguments. Python's `open` takes care of an edit that comes later.
    """
    return [_rewritten(view, frozen, word) for word in words]


def _rewritten(view: View, frozen: Container[str], word: str) -> str:
    for name in dict.fromkeys((word, word.rpartition("=")[2], word.removeprefix("@"))):
        path = os.path.abspath(name)
        if view.name_of(path) not in frozen and "/" in name and os.path.exists(name):
            path = os.path.realpath(name)
        if name and view.name_of(path) in frozen and view.find(path).is_held:
            view.named[os.path.join(os.getcwd(), name.removeprefix("./").rstrip("/"))] = path
            view.named[path] = path
            if os.path.isfile(view.base + path) and view.is_edited_by_hand(path):
                view.note(notes.READ_FROZEN, path)
                return word.removesuffix(name) + view.base + path
    return word
