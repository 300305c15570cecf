"""Address: how a host is reached over SSH."""

from __future__ import annotations

from dataclasses import dataclass

TRANSPORTS = ("auto", "paramiko", "openssh")


@dataclass(frozen=True)
class Address:
    """The settings for reaching one host over SSH."""

    host: str
    """An alias of the user's SSH configuration, a host's name, or `user@host`."""
    transport: str = "auto"
    """The SSH client. `auto` is OpenSSH for a host that has a ControlPath, and else paramiko."""
    port: int | None = None
    identity_file: str | None = None
    """The file of the only key to offer at login."""
    known_hosts: str | None = None
    """A rented box's own known_hosts file, which takes its key on first contact without asking.

    If this is set, the user's SSH configuration, agent and known hosts play no part.
    """
    proxy_command: str | None = None
    shared_in: str | None = None
    """The folder through which all processes share one OpenSSH connection, if they have to."""
    environment_file: str | None = None
    """A shell file under the host's home folder, which is read before anything of ours starts."""
