"""The dashboard's server, which listens on loopback until a signal comes and then exits cleanly."""

from __future__ import annotations

import os
import secrets
import signal
import socket
import sys
import threading
from contextlib import suppress

import uvicorn

from ..control.client import Client
from ..control.placement import target_probes
from ..spec.errors import DdpwError
from ..spec.messages import say
from ..spec.platform import Platform
from ..transport import prompts
from . import access_link, collector, routes
from .auth import Authentication
from .state import Dashboard


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise DdpwError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give another, or leave "
            "--port out for any free one."
        ) from None
    # Connections inherit this option. Without it, each answer's body is held back until its headers
    # are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _log_in(dashboard: Dashboard) -> None:
    """Log in to the configured hosts while somebody is at the terminal, then forbid prompts.

    A page's request must never wait for a password.
    """
    with suppress(DdpwError):  # The pages will say what is wrong.
        configured = dashboard.config()
        names = [name for name, target in configured.targets.items() if "host" in target]
        if names and prompts.possible():
            say(f"connecting to {', '.join(names)}.")
            target_probes.probe_all([configured.apply(Platform(target=name)) for name in names])
    prompts.forbid()


def _leave(number: int, _: object) -> None:
    """Exit on a signal by raising SystemExit, so that exit handlers give rented boxes back."""
    if number == signal.SIGHUP:  # The terminal is gone, and a message would raise.
        signal.signal(number, signal.SIG_IGN)  # The shell sends a second SIGHUP.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.exit(0 if number == signal.SIGINT else 128 + number)


def serve(client: Client, port: int = 0, *, browse: bool | None = None) -> None:
    """Serve the dashboard until a signal ends the process. Call it on the main thread.

    `browse` says whether to open a browser. By default one is opened if there is a desktop.
    """
    dashboard, listener, token = Dashboard(client), _listen(port), secrets.token_urlsafe(24)
    _log_in(dashboard)
    settings = uvicorn.Config(
        Authentication(routes.application(dashboard), token),
        access_log=False,  # Each path holds the token.
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    # Off the main thread uvicorn leaves signals alone, and no request can hold up the exit.
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _leave)
    port = listener.getsockname()[1]
    link = f"http://127.0.0.1:{port}/{token}/"
    browse = access_link.has_desktop() if browse is None else browse
    thread.start()
    collector.start(dashboard.home)
    try:
        with access_link.handed_over(dashboard.home, port, link, browse=browse):
            while thread.is_alive():
                # Wake up regularly, because a signal that reaches another thread does not wake this
                # one.
                thread.join(1)
    finally:
        server.should_exit = True
        dashboard.tasks.close()
    raise DdpwError("The dashboard's server has stopped by itself.")
