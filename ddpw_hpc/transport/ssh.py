"""Running a command on another host, through paramiko or the OpenSSH client."""

from __future__ import annotations

import sys

from ..spec.address import TRANSPORTS, Address
from ..spec.errors import LoginError
from . import ssh_config, with_openssh
from .pipe import Pipe

_settings: dict[Address, ssh_config.Settings] = {}


def open_pipe(address: Address, command: str) -> Pipe:
    """Run a command in the login shell of the host, with no terminal there.

    Raises UnreachableError for what may pass, and LoginError for what will not.
    """
    if address.transport not in TRANSPORTS:
        raise LoginError(
            f"The transport {address.transport!r} of {address.host!r} is unknown. "
            f"Choose from {', '.join(TRANSPORTS)}."
        )
    settings = _settings.get(address) or ssh_config.resolve(address)
    if address.transport == "openssh" or (address.transport == "auto" and settings.control_path):
        pipe = with_openssh.open_pipe(address, settings, command)
    else:
        from . import with_paramiko

        pipe = with_paramiko.open_pipe(settings, command)
    # Settings are cached only once they have worked, so that a corrected configuration is read.
    _settings[address] = settings
    return pipe


def forget(address: Address) -> None:
    """Close this process's connection to the host. The next pipe reads its settings anew."""
    settings = _settings.pop(address, None)
    if settings and address.transport != "openssh" and "paramiko" in sys.modules:
        from . import ssh_connection

        ssh_connection.forget(settings)
