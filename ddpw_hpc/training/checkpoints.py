"""Checkpoint files, which are written atomically and checked for damage before they are loaded."""

from __future__ import annotations

import io
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..spec.errors import DdpwError
from ..spec.messages import say, warn
from ..store import records
from . import locations, nesting
from .ranks import Ranks

FORMAT = 1
_KEPT = 2


def write(folder: Path, step: int, content: dict[str, Any]) -> Path:
    """Write the checkpoint of a step, delete all others but the previous one, and return
    its path.
    """
    path = folder / f"step-{step}.pt"
    with records.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with records.replacing(path) as file:
        try:
            torch.save(nesting.plain(content) | {"format": FORMAT}, file)
        except RuntimeError as error:  # Torch's own error hides the OSError of a full disk.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        # Without this, a crash could leave an empty file under the new name.
        os.fsync(file.fileno())
    # A higher step can only be a damaged checkpoint that this run fell back from.
    files = locations.files_in(folder)
    for old in {*files} - {*files[files.index(path) :][:_KEPT]}:
        old.unlink(missing_ok=True)
    # Delete the temporary files of attempts that were killed while they wrote.
    for draft in folder.glob(".????????????.tmp"):
        draft.unlink(missing_ok=True)
    return path


def warn_if_unloadable(path: Path) -> None:
    """Warn if a checkpoint cannot be loaded, so that the user knows before any preemption."""
    try:
        torch.load(path, map_location="meta", weights_only=True)
    except pickle.UnpicklingError as error:
        warn(f"this run could not be resumed. {_unloadable(path, error)}")


def _unloadable(path: Path, error: Exception) -> str:
    found = next((line.strip() for line in str(error).splitlines() if "Unsupported" in line), "")
    return (
        f"{path} does not load with weights_only=True. Keep only tensors and plain data in the "
        f"state_dict of the model, the scheduler and the callbacks. {found}"
    )


def _damage(data: bytes) -> str | None:
    """Return what is wrong with a checkpoint's bytes, or None if they are intact.

    Torch writes checksums, but does not look at them when it loads.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            summed = getattr(torch.serialization, "get_crc32_options", lambda: True)()
            return "a checksum is wrong" if summed and archive.testzip() else None
    except Exception as error:
        return str(error)


def _newest_whole(own: Path | None, source: str | None) -> tuple[Path, bytes] | None:
    """Return the path and the bytes of the newest intact checkpoint, or None if there is none.

    The fit's own checkpoints come first, because a later attempt must not go back to `resume_from`.
    """

    def first_whole(files: list[Path]) -> tuple[Path, bytes] | None:
        for path in files:
            if not (damage := _damage(data := path.read_bytes())):
                return path, data
            warn(f"the checkpoint {path} is damaged ({damage}), so the one before it is tried.")
        return None

    files = locations.files_in(own) if own else []
    if found := first_whole(files):
        return found
    if source and not (found := first_whole(locations.files_at(source))):
        raise DdpwError(f"resume_from has only damaged checkpoints in {source}.")
    if files and not found:
        warn("no whole checkpoint is left, so training starts from the beginning.")
    return found


def read(own: Path | None, source: str | None, ranks: Ranks) -> dict[str, Any] | None:
    """Return the content of the checkpoint to resume from, or None if there is none.

    Rank 0 reads the file and sends it to the others, because the nodes may share no files.
    """
    found = ranks.broadcast(_newest_whole(own, source) if ranks.rank == 0 else None)
    if not found:
        return None
    path, data = found
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DdpwError(_unloadable(path, error)) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DdpwError(
            f"{path} is no checkpoint of this Trainer, or is of a newer version. For weights "
            "alone, call model.load_state_dict before fit."
        )
    if ranks.rank == 0:
        say(f"resuming from {path}, at step {content['step']}.")
    return content
