"""Rendering shell scripts from templates, with every value quoted."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from ..node.common import outer_environment, steps
from ..spec.checks import encoded
from ..spec.errors import PlatformError, did_you_mean
from ..spec.platform import device_type
from ..store import records, runtime
from ..store.folder import Batch, Launch

_PARTS = ("environment", "local")
"""The shipped templates that are not batch scripts, and so cannot be chosen by name."""
_SUFFIX = ".sh.j2"
LEADING_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", re.ASCII)
# A line without any of these is a whole command, so bash need not be asked.
_MAY_CONTINUE = re.compile(
    r"""["'`(){}|&<\\]|\b(if|then|else|elif|fi|for|while|until|do|done|case|esac)\b|\[\[|;"""
)


class Shell(str):
    """Text that is shell code already, and is not to be quoted."""

    def __html__(self) -> str:
        """Return the text. Jinja knows safe text, such as a block's `super()`, by this method."""
        return self


def quote(value: object) -> Shell:
    """Quote a value as one word for bash, or a list as several. Shell code is left as it is."""
    if isinstance(value, str) and hasattr(value, "__html__"):
        return Shell(value)
    if isinstance(value, list | tuple):
        return Shell(" ".join(map(quote, value)))
    # sbatch refuses a script that has a carriage return before a newline.
    return Shell(shlex.quote("" if value is None else str(value)).replace("\r", "'$'\\r''"))


def expanded(value: object) -> Shell:
    """Quote a value as `quote` does, but let the shell expand a `$NAME` that a word starts with."""
    if isinstance(value, list | tuple):
        return Shell(" ".join(map(expanded, value)))
    if not (found := LEADING_VARIABLE.match(str(value))):
        return quote(value)
    rest = str(value)[found.end() :]
    return Shell(f'"${{{found[1] or found[2]}:?}}"{quote(rest) if rest else ""}')


def _is_whole(command: str) -> bool:
    if not _MAY_CONTINUE.search(command):
        return True
    check = subprocess.run(
        ["bash", "-O", "extglob", "-n"], input=encoded(command), capture_output=True
    )
    return not check.stderr.strip() and not command.endswith("\\\n")


def split_commands(text: str) -> tuple[list[str], str]:
    """Return the whole commands in `text`, and any remainder that bash cannot parse.

    A command may span several lines.
    """
    commands, pending = [], ""
    for line in text.split("\n"):
        if pending or (line.strip() and not line.lstrip().startswith("#")):
            pending += line + "\n"
            if _is_whole(pending):
                commands.append(pending.strip())
                pending = ""
    return commands, pending.strip()


def setup_commands(entries: Iterable[str]) -> list[str]:
    commands, rest = split_commands("\n".join(entries))
    if rest:
        raise PlatformError(f"setup has a command that bash cannot parse: {rest!r}.")
    return commands


def shipped() -> dict[str, Path]:
    """Return the templates that can be chosen by name."""
    found = {
        path.name.removesuffix(_SUFFIX): path
        for path in sorted(runtime.templates_folder().glob(f"*{_SUFFIX}"))
    }
    return {name: path for name, path in found.items() if name not in _PARTS}


def purpose(template: Path) -> str:
    """Return the comment that a template starts with."""
    return template.read_text(encoding="utf-8").partition("#}")[0].removeprefix("{#").strip()


def refuse_template(name: str) -> NoReturn:
    names = shipped()
    raise PlatformError(
        f"There is no template {name!r}: give a file, or one of "
        f"{', '.join(names)}.{did_you_mean(name, names)}"
    )


def _engine(beside: Path) -> Any:
    import jinja2

    def load(name: str) -> tuple[str, str, None] | None:
        own = runtime.templates_folder()
        for path in (own / name, own / f"{name}{_SUFFIX}", beside / name):
            if path.is_file():  # Bash's `${#name}` is not the start of a comment.
                text = path.read_text(encoding="utf-8-sig").replace("${#", '{{ "${#" | raw }}')
                return text, str(path), None
        return None

    # Escaping is on only so that Jinja marks its own output; `quote` leaves it nothing to escape.
    engine = jinja2.Environment(
        loader=jinja2.FunctionLoader(load),
        undefined=jinja2.StrictUndefined,
        finalize=quote,
        autoescape=True,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    engine.filters.update(raw=Shell, expanded=expanded)
    return engine


def render(launch: Launch, template: str, agent_step: str, **variables: Any) -> str:
    """Render a launch's script from `template`, which is a shipped template's name or a file."""
    import jinja2

    platform, manifest = launch.job.platform, launch.job.manifest
    own = runtime.templates_folder() / f"{template}{_SUFFIX}"
    path = own if own.is_file() else Path(manifest.cwd, os.path.expanduser(template))
    if not path.is_file():
        refuse_template(template)
    extra = platform.template_options.get("mounts", [])
    mounts = [
        launch.job.path.parent.parent,
        manifest.cwd,
        manifest.code.root,
        *([extra] if isinstance(extra, str) else extra),
    ]
    try:
        text: str = (
            _engine(path.parent)
            .get_template(str(path))
            .render(
                platform=platform,
                options=platform.template_options,
                job_id=manifest.id,
                job_dir=launch.job.path,
                mounts=list(dict.fromkeys(str(folder) for folder in mounts if folder)),
                on_gpus=device_type(platform) == "cuda",
                setup=setup_commands(platform.setup),
                env=platform.env,
                python=os.path.expanduser(platform.interpreter or "") or manifest.python,
                agent=steps.command(launch, agent_step)[1:],
                carrier=outer_environment.CARRIER,
                **variables,
            )
        )
    except (OSError, UnicodeError, TypeError, jinja2.TemplateError) as error:
        raise _located(error, path) from None
    return text


def _located(error: Exception, template: Path) -> PlatformError:
    """Return a PlatformError that says where in a template `error` arose.

    The line comes from the traceback, into which Jinja puts a template's own lines.
    """
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.endswith(".py")
    ]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else template
    why = f"{getattr(error, 'strerror', None) or error}."
    if missing := re.search(r"'dict object' has no attribute '(\w+)'", why):
        why = f"{missing[1]!r} is undefined. Give it as template_options={{{missing[1]!r}: ...}}."
    elif type(error).__name__ == "TemplateNotFound":
        why = f"there is no template {why}"
    return PlatformError(f"template {where}: {why}")


def save(batch: Batch, script: str) -> None:
    with records.replacing(batch.script) as file:
        file.write(encoded(script))
