"""`ddpw serve`."""

from typing import Annotated

import typer

from ..control.client import Client
from ..spec.errors import DdpwError


def serve(
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", help="By default any free one.", show_default=False
        ),
    ] = 0,
    browse: Annotated[
        bool | None,
        typer.Option(
            "--open/--no-open", help="Open a browser. By default, on a desktop.", show_default=False
        ),
    ] = None,
) -> None:
    """Show jobs, sweeps, targets and costs in a browser."""
    try:
        from ..dashboard import server
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("starlette", "uvicorn"):
            raise
        raise DdpwError(
            'The dashboard needs starlette and uvicorn. Run `pip install "ddpw-hpc[dashboard]"`.'
        ) from None
    server.serve(Client(), port, browse=browse)
