"""Getting our own code running at the far end of a pipe, where there is only Python."""

from __future__ import annotations

import functools
import hashlib
import io
import shlex
from pathlib import Path

from ..spec.address import Address
from ..spec.errors import LoginError, UnreachableError
from ..store import runtime
from .pipe import Pipe

# These libraries render batch scripts. Jobs never see our copies, so the user's own versions are
# not shadowed.
_LIBRARIES = ("jinja2", "markupsafe", "submitit", "typing_extensions", "simple_slurm")
_PYTHONS = ("python3", "python", *(f"python3.{minor}" for minor in range(15, 9, -1)))
_MARK = b"ddpw-7f3a-says:"
_PATIENCE = 120.0  # A login node's start-up files can be slow.

# The login shell may be tcsh or fish, so this command uses only syntax that they share with sh. The
# rest is sent to sh over the channel, once start-up files can no longer read from it.
COMMAND = f"""sh -c 'echo; echo {_MARK.decode()}shell; read -r line; eval "$line"'"""

_PROGRAM = f"""
import gc, os, sys
if sys.version_info < (3, 10):
    sys.exit(3)
home = os.path.expanduser(os.environ.get("DDPW_HOME") or "~/.ddpw")
folder = os.path.join(home, "tools", sys.argv[1])
def tell(word):
    os.write(1, b"\\n" + {_MARK!r} + word + b"\\n")
if not os.path.exists(os.path.join(folder, "ddpw_node.py")):
    import io, shutil, tempfile, zipfile
    os.makedirs(home, 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    tell(b"send")
    archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
    draft = tempfile.mkdtemp(prefix=".", dir=os.path.dirname(folder))
    try:
        archive.extractall(draft)
        os.rename(draft, folder)
    except OSError:
        shutil.rmtree(draft)
        if not os.path.isdir(folder):
            raise
os.utime(folder)
sys.path.insert(0, folder)
gc.disable()
from ddpw_hpc.control.server.loop import serve
gc.freeze()
gc.enable()
tell(b"ready")
serve()
"""


@functools.cache
def _tools() -> tuple[str, dict[str, Path]]:
    files = {n: p for n, p in runtime.files(_LIBRARIES).items() if "/test_" not in n}
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + hashlib.sha256(files[name].read_bytes()).digest())
    return digest.hexdigest()[:16], files


def _archive() -> bytes:
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in _tools()[1].items():
            archive.writestr(name, path.read_bytes())
    return buffer.getvalue()


def _line(python: str | None, environment_file: str | None) -> bytes:
    """Return the shell line that tries one interpreter after another on our program.

    Exit code 2 means that an old Python refused our flags, and 3 that our program refused it.
    """
    own = [] if python is None else [shlex.quote(python.removeprefix("~/"))]
    own = [f'"$HOME"/{own[0]}'] if python and python.startswith("~/") else own
    run = f'"$p" -I -S -c {shlex.quote(f"exec({_PROGRAM!r})")} {_tools()[0]}'
    file = f'"$HOME"/{shlex.quote(environment_file)}' if environment_file else None
    prepare = f"[ -r {file} ] && . {file}; " if file else ""
    pythons = " ".join([*own, *_PYTHONS])
    return (
        f'{prepare}for p in {pythons}; do command -v "$p" >/dev/null || continue; '
        f"{run}; case $? in 2|3|126|127) ;; *) exit;; esac; done; echo {_MARK.decode()}none\n"
    ).encode()


def _next_word(pipe: Pipe, host: str) -> bytes:
    """Return the next word that the far end marks as ours, skipping banners and other output.

    The far end sends nothing after a mark until we answer, so no later output is lost.
    """
    heard = b""
    while not (_MARK in heard and heard.rpartition(_MARK)[2].count(b"\n")):
        if not (more := pipe.read(1 << 16, _PATIENCE)):
            said = (pipe.errors() or heard.decode(errors="replace")).strip()[-1500:]
            kind = LoginError if said else UnreachableError
            raise kind(f"{host} closed the connection before ddpw had started there. {said}")
        heard = heard[-4096:] + more
    return heard.rpartition(_MARK)[2].partition(b"\n")[0].strip()


def start(pipe: Pipe, address: Address, python: str | None) -> None:
    """Start our server at the far end of a pipe that runs COMMAND.

    Our package is sent only if that host lacks this version.
    """
    host, line = address.host, _line(python, address.environment_file)
    while (word := _next_word(pipe, host)) != b"ready":
        if word == b"shell":
            pipe.write(line)
        elif word == b"send":
            archive = _archive()
            pipe.write(b"%d\n" % len(archive) + archive)
        else:
            raise LoginError(
                f"{host} has no Python 3.10 or later on its PATH"
                f"{f', nor at {python}' if python else ''}. Name one with `ddpw join --interpreter "
                "PATH`, or as the target's interpreter."
            )
