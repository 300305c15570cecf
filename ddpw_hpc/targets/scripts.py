"""Rendering shell scripts from templates, with every value quoted."""

from __future__ import annotations

import os
import shlex
import subprocess
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..node import main
from ..spec.errors import PlatformError
from ..store import records, runtime
from ..store.folder import Launch


class Shell(str):
    """Text that is shell code already, and is not to be quoted."""


def quote(value: object) -> Shell:
    """One word for bash; several for a list."""
    if isinstance(value, Shell):
        return value
    if isinstance(value, list | tuple):
        return Shell(" ".join(map(quote, value)))
    # sbatch refuses a script that has a carriage return before a newline.
    return Shell(shlex.quote("" if value is None else str(value)).replace("\r", "'$'\\r''"))


def setup_commands(entries: Iterable[str]) -> list[str]:
    """Split `setup` into whole commands. Each has to succeed, and may span several lines."""
    commands, pending, complaint = [], "", ""
    for line in "\n".join(entries).split("\n"):
        if not pending and (not line.strip() or line.lstrip().startswith("#")):
            continue
        pending += line + "\n"
        check = subprocess.run(
            ["bash", "-O", "extglob", "-n"], input=os.fsencode(pending), capture_output=True
        )
        complaint = check.stderr.decode(errors="replace").strip()
        if not complaint and not line.endswith("\\"):
            commands.append(pending.strip())
            pending = ""
    if pending:
        raise PlatformError(
            f"setup has a command that bash cannot parse: {pending.strip()!r}. {complaint}"
        )
    return commands


def render(launch: Launch, template: str, agent_step: str, **variables: Any) -> str:
    """`template` is one of ours by name, or a file."""
    import jinja2

    platform, manifest = launch.job.platform, launch.job.manifest
    own = runtime.templates_folder() / f"{template}.sh.j2"
    path = own if own.is_file() else Path(manifest.cwd, os.path.expanduser(template))
    engine = jinja2.Environment(
        loader=jinja2.FileSystemLoader(own.parent if own.is_file() else runtime.templates_folder()),
        undefined=jinja2.StrictUndefined,
        finalize=quote,
        trim_blocks=True,
        keep_trailing_newline=True,
        comment_start_string="{##",  # Bash has `${#name}`.
        comment_end_string="##}",
    )
    engine.filters["raw"] = Shell
    try:
        return engine.from_string(path.read_text(encoding="utf-8-sig")).render(
            platform=platform,
            job_id=manifest.id,
            job_dir=launch.job.path,
            setup=setup_commands(platform.setup),
            env=platform.env,
            python=(platform.interpreter and os.path.expanduser(platform.interpreter))
            or manifest.python,
            agent=main.command(launch, agent_step)[1:],
            **variables,
        )
    except (OSError, UnicodeError, jinja2.TemplateError) as error:
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename == "<template>"
        ]
        line = getattr(error, "lineno", None) or (frames[0].lineno if frames else None)
        why = getattr(error, "strerror", None) or error
        raise PlatformError(f"template {path}{f', line {line}' if line else ''}: {why}.") from None


def save(launch: Launch, script: str) -> None:
    with records.replacing(launch.script) as file:
        file.write(os.fsencode(script))
