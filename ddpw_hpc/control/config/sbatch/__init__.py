"""Turning an sbatch script, or a simple-slurm object, into a Platform."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....node.common import project_imports
from ....spec.errors import PlatformError
from ....spec.messages import warn
from ....spec.platform import Platform
from ....spec.site import SLURM
from ....store.text import decode
from . import commands, directives, ranks, resources, secrets, shell

MAX_BYTES = 10**6


@dataclass(frozen=True)
class Imported:
    """An imported Platform, with notes on what the import left out or changed."""

    platform: Platform
    left_out: list[str]
    program: str
    """The words after the flags of a `ddpw run` that starts the script's program."""

    def announced(self) -> Platform:
        """Return the Platform, warning of each note unless the script is being imported again."""
        for note in self.left_out if not project_imports.importing_script else ():
            warn(note)
        return self.platform


def from_sbatch(path: str | Path) -> Imported:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PlatformError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise PlatformError(f"{path} is over 1 MB, so it is hardly an sbatch script.")
    try:
        # Text that was copied from a web page may have no-break spaces.
        text = decode(raw).replace("\u00a0", " ")
        if "\0" in text:
            raise PlatformError("it is not a text file.")
        options, body, notes = directives.read(text)
        return _convert(options, commands.start_up(text, notes) + body, notes)
    except PlatformError as error:
        raise PlatformError(f"{path}: {error}") from None


def from_simple_slurm(job: Any) -> Imported:
    if not hasattr(job, "namespace"):
        raise PlatformError(f"A simple_slurm.Slurm object is needed here, not {job!r}.")
    given = ((name, value) for name, value in vars(job.namespace).items() if value is not None)
    options = {name.replace("_", "-"): value or True for name, value in given}
    return _convert(options, "\n".join(getattr(job, "run_cmds", ())), [])


def _convert(options: directives.Options, body: str, notes: list[str]) -> Imported:
    hidden = secrets.Hidden()
    if isinstance(exported := options.get("export"), str):
        options["export"] = hidden.by_name(exported)
    held = resources.read(options, notes)
    launch, setup = commands.read(body, held, hidden, notes)
    fields = held.fields | ranks.fields(held, launch, notes) | (launch.fields if launch else {})
    setup = [*ranks.script_variables(held, fields, setup), *setup]
    fields |= {"setup": setup or None, "secrets": hidden.names or None}
    # A note may quote any line of the script.
    notes = [hidden.removed(note) for note in notes] + hidden.notes()
    program = " ".join(map(shell.written, launch.program)) if launch else "SCRIPT.py"
    return Imported(Platform(target=SLURM, **fields), notes, program)
