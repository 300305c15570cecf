"""The list of commands. Only the one that is called is imported and built."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.main import get_command

from .. import __version__

# In the order of `ddpw --help`. Each is MODULE:NAME, of a function or of a group of commands.
# Typer lists groups after the other commands of their panel.
_PANELS = {
    "Start jobs": {
        "run": "run:run",
        "submit": "run:submit",
        "sweep": "sweep:sweep",
        "allocate": "allocations:allocate",
        "release": "allocations:release",
        "plan": "cluster:plan",
        "script": "run:script",
    },
    "Watch them": {
        "ls": "jobs:ls",
        "status": "jobs:status",
        "diff": "diff:diff",
        "logs": "jobs:logs",
        "top": "top:top",
        "serve": "serve:serve",
        "stack": "maintenance:stack",
        "shell": "access:shell",
        "forward": "access:forward",
        "debug": "access:debug",
    },
    "Finish them": {
        "wait": "jobs:wait",
        "result": "jobs:result",
        "fetch": "fetch:fetch",
        "cancel": "jobs:cancel",
        "retry": "maintenance:retry",
        "clean": "maintenance:clean",
    },
    "Set up clusters and hosts": {
        "join": "hosts:join",
        "leave": "hosts:leave",
        "targets": "hosts:targets",
        "cluster": "cluster:cluster",
        "doctor": "cluster:doctor",
        "init": "config:init",
        "import": "config:import_",
        "env": "hosts:environments",
        "template": "config:templates",
    },
    "GPUs": {"gpus": "gpus:gpus", "keep": "gpus:keep", "cloud": "cloud:cloud"},
}
COMMANDS = {name: where for panel in _PANELS.values() for name, where in panel.items()}
# Whatever follows the script's name is the script's, even if it looks like one of our flags.
_FLAGS_FIRST = {"run", "submit", "script", "plan", "sweep", "keep"}
_PARSERS = {"sweep": "sweep:SweepCommand"}


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


def _load(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return getattr(import_module(f".{module}", __package__), name)


def _add(app: typer.Typer, name: str) -> None:
    command = _load(COMMANDS[name])
    panel = next(title for title, names in _PANELS.items() if name in names)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name, rich_help_panel=panel)
        return
    settings = {"allow_interspersed_args": False} if name in _FLAGS_FIRST else None
    parser = _load(_PARSERS[name]) if name in _PARSERS else None
    app.command(name, context_settings=settings, cls=parser, rich_help_panel=panel)(command)


def build(first_word: str | None) -> Any:
    """Build the program with only the command that `first_word` names, or else with all.

    Help, completion and a mistyped name need every command.
    """
    app = typer.Typer(
        help="Run a script or any command on this machine, on Slurm, over SSH or on rented GPUs.",
        epilog="Try `ddpw run --procs 2 SCRIPT.py`. `ddpw COMMAND --help` lists its flags.",
        callback=_options,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        _add(app, name)
    return get_command(app)
