"""Giving a file a name that only one of several racing writers can get, on any file system."""

from __future__ import annotations

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def publish(draft: Path, path: Path) -> bool:
    """Give `path` the content of `draft`, unless it exists. Return whether this draft has won.

    It is safe to repeat after an error, and the draft stays for the caller to remove.
    """
    try:
        os.link(draft, path)
    except FileExistsError:
        # NFS may resend the request, which then fails on the link that we made ourselves.
        return draft.stat().st_nlink == 2
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        # sshfs gives the same error for a name that is taken.
        return not _can_link(draft) and _publish_by_renaming(draft, path)
    return True


def _can_link(draft: Path) -> bool:
    trial = draft.with_suffix(".link")
    try:
        os.link(draft, trial)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    trial.unlink()
    return True


def _publish_by_renaming(draft: Path, path: Path) -> bool:
    """Pick the winner without hard links: only one folder can be renamed to a name that is free.

    That folder holds the winner's content, which any of the writers then moves into place. So it
    does no harm if the winner dies on the way.
    """
    own, won = draft.with_suffix(".entry"), path.with_name(f".{path.name}.won")
    if path.name in os.listdir(path.parent) and not won.exists():
        return False
    own.mkdir(exist_ok=True)
    try:
        shutil.copyfile(draft, own / "content")
        (own / draft.name).touch()  # This names the winner, and keeps the folder from being empty.
        os.rename(own, won)
    except OSError:
        shutil.rmtree(own, ignore_errors=True)
        if not won.exists():
            raise
    with suppress(FileNotFoundError):
        os.replace(won / "content", path)
    return (won / draft.name).exists()
