"""Asking the Python that would run a job for its version and its libraries, importing none."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..machine import processes
from ..spec.checks import encoded
from ..spec.environment import without_outer_job
from ..spec.errors import DdpwError
from ..spec.kinds import KINDS
from ..spec.platform import Platform
from .probe import Probe, in_container
from .scripts import expanded, quote, setup_commands

COMMON = ("torch", "jax", "tensorflow", "mlx", "lightning", "keras", "transformers", "numpy")
_TIMEOUT = 120

# Any Python 3 can run this, so that an interpreter that is too old can be reported as too old.
_INQUIRY = r"""
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import json

def provides(distribution, module):
    files = "\n" + (distribution.read_text("RECORD") or "")
    listed = (distribution.read_text("top_level.txt") or "").split()
    return module in listed or "\n%s/" % module in files or "\n%s." % module in files

def version(name):
    from importlib import metadata, util
    named = next(iter(metadata.distributions(name=name)), None)
    spec = name.isidentifier() and util.find_spec(name)
    if spec and not (named and provides(named, name)):
        named = next((d for d in metadata.distributions() if provides(d, name)), named)
    return (named.version or "") if named else "" if spec and spec.origin else None

found = {name: version(name) for name in sys.argv[2:] if sys.version_info >= (3, 8)}
with open(sys.argv[1], "w") as file:
    json.dump([sys.version_info[:3], {k: v for k, v in found.items() if v is not None}], file)
"""
# These follow templates/environment.sh.j2, which a host without Jinja cannot render.
_LOGIN = """\
if ! type module >/dev/null 2>&1; then
  ddpw_path=$PATH ddpw_cwd=$PWD
  for ddpw_file in /etc/profile ~/.bash_profile; do
    [ -r "$ddpw_file" ] && source "$ddpw_file" >/dev/null 2>&1 </dev/null
  done
  PATH=$ddpw_path:$PATH; cd "$ddpw_cwd"
fi
ddpw_venv=${VIRTUAL_ENV-} ddpw_conda=${CONDA_PREFIX-}"""
_ACTIVATED = """\
[ "${CONDA_PREFIX:-$ddpw_conda}" = "$ddpw_conda" ] || ddpw_python=$CONDA_PREFIX/bin/python
[ "${VIRTUAL_ENV:-$ddpw_venv}" = "$ddpw_venv" ] || ddpw_python=$VIRTUAL_ENV/bin/python"""


def _script(platform: Platform, folder: Path) -> str:
    step, log, answer = (quote(folder / name) for name in ("step", "log", "answer"))
    setup = setup_commands(platform.setup)
    lines = [_LOGIN] if setup else []
    for command in setup:
        lines += [
            f"printf %s {quote(command)} >{step}",
            f"eval {quote(command)} >{log} 2>&1 || exit",
        ]
    lines += [
        f": >{step}",
        "ddpw_path=$PATH",
        *(f"export {k}={quote(v)}" for k, v in platform.env.items()),
    ]
    if platform.interpreter and "PATH" in platform.env:
        lines.append("PATH=$PATH:$ddpw_path")
    python = os.path.expanduser(platform.interpreter or "") or sys.executable
    lines.append(f"ddpw_python={expanded(python)}")
    if setup and not platform.interpreter:
        lines.append(_ACTIVATED)
    names = quote(list(dict.fromkeys([*platform.frameworks, *COMMON])))
    lines.append(f'"$ddpw_python" -c {quote(_INQUIRY)} {answer} {names} >{log} 2>&1')
    return "\n".join(lines)


def _run(script: Path) -> bool:
    """Run a script, and return whether it ended in time. Whatever it leaves running is killed."""
    process = subprocess.Popen(
        ["bash", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=without_outer_job(os.environ),
        start_new_session=True,
    )
    try:
        process.wait(_TIMEOUT)
    except subprocess.TimeoutExpired:
        return False
    finally:
        processes.send(-process.pid, signal.SIGKILL)
        process.wait()
    return True


def versions(platform: Platform) -> tuple[str, dict[str, str]]:
    """Return the version of the job's Python, and the versions of its libraries by name.

    A library without metadata has an empty version.
    """
    with tempfile.TemporaryDirectory(prefix="ddpw-probe-") as name:
        folder = Path(name)
        for file in ("step", "log", "answer"):
            (folder / file).touch()
        (folder / "script").write_bytes(encoded(_script(platform, folder)))
        in_time = _run(folder / "script")
        step, log, answer = (
            (folder / file).read_text(errors="replace").strip()
            for file in ("step", "log", "answer")
        )
    python = f"interpreter {platform.interpreter!r}" if platform.interpreter else "its Python"
    if not answer:
        what = f"setup command {step!r}" if step else python
        said = log.rpartition("\n")[2].rpartition(f"{folder}/script: ")[2] or "it said nothing"
        raise DdpwError(f"{what} failed: {said}" if in_time else f"{what} took over {_TIMEOUT} s")
    numbers, found = json.loads(answer)
    version = ".".join(map(str, numbers))
    if numbers < [3, 10]:
        raise DdpwError(f"{python} is version {version}, and 3.10 or later is needed")
    return version, found


def completed_probe(
    kind: str, platform: Platform, hardware: Callable[[], dict[str, Any]], *, software: bool
) -> Probe:
    """Return a probe with the fields that `hardware` gives, and with the job's Python.

    Whatever goes wrong becomes the probe's `error`, beside what was found until then.
    """
    found: dict[str, Any] = {"host": processes.host()}
    with suppress(OSError):
        found["boot"] = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    try:
        found |= hardware()
        if not in_container(kind, platform):
            found |= _software(kind, platform, software)
    except (DdpwError, OSError) as error:
        found["error"] = str(error)
    return Probe(kind, **found)


def _software(kind: str, platform: Platform, wanted: bool) -> dict[str, Any]:
    if wanted or platform.frameworks or platform.python:
        return dict(zip(("python", "frameworks"), versions(platform), strict=True))
    if not platform.setup and not platform.interpreter:
        return {"python": ".".join(map(str, sys.version_info[:3]))}
    python = os.path.expandvars(os.path.expanduser(platform.interpreter or ""))
    evident = not KINDS[kind].batch and not platform.setup
    if evident and not shutil.which(python, path=platform.env.get("PATH")):
        raise DdpwError(f"interpreter {platform.interpreter!r} is not a program there")
    return {}
