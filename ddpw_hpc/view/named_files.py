"""The frozen files that a job's command line names, which are read as they were submitted."""

from __future__ import annotations

import os

from . import notes
from .paths import View


def with_frozen_files(view: View, words: list[str]) -> list[str]:
    """Record the frozen files and folders that `words` name, and return the words to run.

    A word is rewritten only if its file has been edited by now, because programs also build other
    names from their arguments. Python's `open` takes care of an edit that comes later.
    """
    return [_rewritten(view, word) for word in words]


def _rewritten(view: View, word: str) -> str:
    for name in dict.fromkeys((word, word.rpartition("=")[2], word.removeprefix("@"))):
        path = os.path.realpath(name) if name and "\0" not in name else ""
        is_inside = view.in_project(path) and path != view.root
        if is_inside and view.find(path).is_held and view.is_frozen(path):
            view.named[os.path.join(os.getcwd(), name.removeprefix("./").rstrip("/"))] = path
            view.named[path] = path
            if os.path.isfile(view.base + path) and view.is_edited_by_hand(path):
                view.note(notes.READ_FROZEN, path)
                return word.removesuffix(name) + view.base + path
    return word
