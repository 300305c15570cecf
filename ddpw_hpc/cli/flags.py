"""The flags that describe a Platform, shared by every command that starts a job."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..control.config.platform_text import REPEATED, SINGLE, platform_from

_SWITCHES = {
    "bind_cpus": "Give each rank cores of its own, near its GPU.",
    "auto_resume": "Save and continue a Hugging Face or Lightning Trainer that is interrupted.",
    "pdb": "Wait for a debugger at an uncaught exception.",
}


def with_platform(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these flags in place of its `platform` parameter."""
    kinds: dict[str, tuple[Any, str, str]] = {
        f: (str | None, *row[1:]) for f, row in SINGLE.items()
    }
    kinds |= {flag: (list[str] | None, *row) for flag, row in REPEATED.items()}
    kinds |= {flag: (bool, "", text) for flag, text in _SWITCHES.items()}
    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "platform"]
    for flag, (kind, placeholder, text) in kinds.items():
        option = typer.Option(
            f"--{flag.replace('_', '-')}",
            metavar=placeholder or None,
            help=text,
            rich_help_panel="Platform",
        )
        parameters.append(
            inspect.Parameter(
                flag,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, option],
            )
        )

    @functools.wraps(command)
    def flagged(**given: Any) -> None:
        flags = {flag: given.pop(flag) for flag in kinds}
        switched = [f"{flag}=true" for flag in _SWITCHES if flags[flag]]
        flags["set"] = switched + (flags["set"] or [])
        command(platform=platform_from(flags), **given)

    vars(flagged)["__signature__"] = inspect.Signature(parameters)
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flagged
