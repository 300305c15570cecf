"""The commands that write configuration: `init`, `import` and `template`."""

from pathlib import Path
from typing import Annotated

import typer

from ..control.config import files
from ..control.config.files import ConfigFile
from ..control.monitor import logs
from ..spec.errors import DdpwError
from ..spec.messages import say
from ..spec.platform import to_json
from ..targets import scripts
from . import output
from .output import AsJson

InHome = Annotated[
    bool,
    typer.Option("--global", help="Write $DDPW_HOME/config.toml, not the project's ddpw.toml."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace what is there.")]

templates = typer.Typer(help="List and copy the templates for batch scripts.", no_args_is_help=True)


def _create(path: Path, text: str, *, force: bool) -> None:
    if path.exists() and not force:
        raise DdpwError(f"{path} exists already. --force replaces it.")
    ConfigFile(path, "").save(text)
    say(f"wrote {path}")


def init(in_home: InHome = False, force: Force = False) -> None:
    """Write a commented configuration from what is found here."""
    from ..control.admin import starter_config

    path = files.home_file() if in_home else Path(files.PROJECT_FILE)
    _create(path, starter_config.text(), force=force)


def import_(
    script: Annotated[Path, typer.Argument(metavar="FILE", help="An sbatch script.")],
    save: Annotated[str | None, typer.Option(metavar="NAME", help="Keep it as a profile.")] = None,
    in_home: InHome = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Read an sbatch script as a profile, and list what it leaves out."""
    from ..control.config import sbatch

    imported = sbatch.from_sbatch(script)
    fields = to_json(imported.platform if as_json else imported.announced())
    if as_json:
        output.print_json(
            {"platform": fields, "left_out": imported.left_out, "program": imported.program}
        )
    else:
        logs.show(files.as_toml(save or script.stem, fields).splitlines())
    if save:
        project = files.project_file() or Path(files.PROJECT_FILE)
        path = files.home_file() if in_home else project
        files.save_profile(path, save, fields, replace=force)
        say(f"saved in {path}. Use it with `ddpw run --profile {save} {imported.program}`.")


@templates.command("list")
def list_templates(as_json: AsJson = False) -> None:
    """Show the templates that `template=` takes by name."""
    described = {name: scripts.purpose(path) for name, path in scripts.shipped().items()}
    if as_json:
        output.print_json([{"name": name, "purpose": text} for name, text in described.items()])
    else:
        output.print_table(["NAME", "PURPOSE"], described.items())


@templates.command("copy")
def copy_template(
    name: Annotated[str, typer.Argument(metavar="NAME", help="From `ddpw template list`.")],
    destination: Annotated[
        Path, typer.Argument(metavar="PATH", help="A file or a folder.")
    ] = Path(),
    force: Force = False,
) -> None:
    """Copy a template, to edit it and pass its path as `template`."""
    source = scripts.shipped().get(name) or scripts.refuse_template(name)
    _create(
        destination / source.name if destination.is_dir() else destination,
        source.read_text(),
        force=force,
    )
