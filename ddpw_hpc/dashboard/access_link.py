"""Handing the link, with its token, to the user and to nobody else."""

from __future__ import annotations

import getpass
import os
import socket
import stat
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..machine import processes
from ..spec.errors import StoreError
from ..spec.messages import say, warn
from ..store import records
from ..store.home import Home


def has_desktop() -> bool:
    """Whether the user sits at this machine's desktop, where a browser can be opened."""
    is_graphical = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    return bool(is_graphical) and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ


def _save(home: Home, port: int, link: str) -> Path | None:
    """Save a page that redirects to the link, and return its path, or None if that fails.

    The page is in a folder that only its owner can enter.
    """
    try:
        page = home.area("dashboard") / f"{processes.host()}-{port}.html"
        with records.replacing(page) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(f'<meta http-equiv="refresh" content="0; url={link}">\n'.encode())
    except StoreError as error:  # Go on, since the user may need the dashboard most on a full disk.
        warn(str(error))
        return None
    return page


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


@contextmanager
def handed_over(home: Home, port: int, link: str, *, browse: bool) -> Iterator[None]:
    """Give the user the link, and with `browse` open it. Delete its saved page after the block."""
    page = _save(home, port, link)
    try:
        say(
            f"the dashboard runs until Ctrl-C. To reach it from a laptop, run this there:\n"
            f"  ssh -N -L {port}:127.0.0.1:{port} {_login()}"
        )
        if page and stat.S_ISREG(os.fstat(1).st_mode):
            say(f"its link is kept out of this log. It is in {page}")
        else:
            say("open this link, and keep it to yourself: it can start jobs as you.")
            print(link, flush=True)
        # Open the saved page, because the link itself would show in the browser's command line.
        if page and browse:
            threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield
    finally:
        if page:
            page.unlink(missing_ok=True)
