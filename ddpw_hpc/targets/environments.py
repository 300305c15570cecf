"""Building a project's virtual environment on the host that will use it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..spec.errors import DdpwError
from ..store import records
from ..store.home import Home

LOCK, REQUIREMENTS, PROJECT = "uv.lock", "requirements.txt", "pyproject.toml"
CONSTRAINTS = "constraints.txt"
URL_LOGIN = re.compile(r"(?<=://)[^/\s\"]+(?=@)")

_COMPLETE = "ddpw-complete"
# These variables make an installer see packages from elsewhere, install elsewhere, or refuse our
# flags.
_MISLEADING = {"PYTHONPATH", "VIRTUAL_ENV", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "UV_LOCKED"}
_PROBE = """
import importlib.util as u, json, os, platform, sys
print("\\nddpw:" + json.dumps({
    "version": sys.version_info[:3],
    "kind": [sys.implementation.name + getattr(sys, "abiflags", ""), platform.machine()],
    "base": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "pip": __import__("pip").__version__ if u.find_spec("pip") else "0",
    "ensurepip": bool(u.find_spec("ensurepip")),
}))
"""


class BuildError(DdpwError):
    """The project's environment cannot be built on this host."""


@dataclass(frozen=True)
class Recipe:
    """What to install in a project's environment."""

    kind: str
    """The name of the project's file that the recipe was read from."""
    files: dict[str, str]
    """What the installer reads: a lock and its project, or requirements and constraints."""
    requires_python: str = ""
    left_out: list[str] = field(default_factory=list)
    """Locked packages that travel with each job instead."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user. They do not change what is installed."""

    @property
    def digest(self) -> str:
        return _digest([self.files, sorted(self.left_out)])


def build(recipe: Recipe, home: Home, python: str, say: Callable[[str], None]) -> str:
    """Build the recipe's environment unless it exists, and return the path of its interpreter."""
    python = os.path.expanduser(python)
    python = os.path.abspath(python) if os.sep in python else python
    facts = _probe(python)
    version = ".".join(map(str, facts["version"]))
    if not allows(recipe.requires_python, facts["version"]):
        raise BuildError(
            f"The project needs Python {recipe.requires_python}, and {python} is {version}. "
            "Give the target another interpreter, or change requires-python."
        )
    for note in recipe.notes:
        say(note)
    folder = home.area("envs").absolute() / _digest([recipe.digest, version, facts["kind"]])
    if _is_complete(folder):
        say(f"Reusing {folder}.")
        return str(folder / "bin/python")
    with _locked(folder.with_suffix(".lock"), say) as lock:
        if _is_complete(folder):
            say(f"Reusing {folder}.")
        else:
            say(f"Building {folder} from {recipe.kind}, on Python {version}.")
            _Builder(folder, python, facts, lock, say).build(recipe)
    return str(folder / "bin/python")


def allows(requires_python: str, version: list[int]) -> bool:
    """Whether a Python version satisfies `requires_python`.

    This implements PEP 440 for release numbers alone, because a host may not have `packaging`.
    """
    clauses = re.findall(r"([<>=!~]+)\s*v?(\d+(?:\.\d+)*)(\.\*)?", requires_python)
    for operator, number, star in clauses:
        bound = _numbers(number)
        ours, theirs = [*version, 0, 0][:5], [*bound, 0, 0, 0, 0][:5]
        equal = ours[: len(bound)] == bound if star else ours == theirs
        verdicts = {
            "!=": not equal,
            "<": ours < theirs,
            "<=": ours <= theirs,
            ">": ours > theirs,
            ">=": ours >= theirs,
            "~=": ours >= theirs and ours[: len(bound) - 1] == bound[:-1],
        }
        if not verdicts.get(operator, equal):
            return False
    return True


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _is_complete(folder: Path) -> bool:
    """Whether an environment was built in full and still has its interpreter.

    The interpreter is a link, which dangles once the host's Python is removed.
    """
    return _COMPLETE in records.names_in(folder) and (folder / "bin/python").exists()


def _probe(python: str) -> Any:
    lines = _run([python, "-c", _PROBE], f"Starting {python}", lambda line: None, cwd="/")
    for line in lines:
        if line.startswith("ddpw:"):
            return json.loads(line.removeprefix("ddpw:"))
    raise BuildError(f"{python} is not a Python interpreter. Give the target another.")


@contextmanager
def _locked(path: Path, say: Callable[[str], None]) -> Iterator[int]:
    with records.writing(path):
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another build of this environment.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            raise BuildError(
                f"Cannot lock {path}: {error.strerror}. Point DDPW_HOME at a file system "
                "that has locks."
            ) from None
        yield lock
    finally:
        with suppress(OSError):  # Closing is not enough if an installer left a daemon behind.
            fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)


@dataclass(frozen=True)
class _Builder:
    """One build of an environment, which runs while its lock is held."""

    folder: Path
    python: str
    facts: Any
    lock: int
    say: Callable[[str], None]

    @property
    def scratch(self) -> Path:
        return self.folder.with_suffix(".work")

    @property
    def interpreter(self) -> str:
        return str(self.folder / "bin/python")

    def build(self, recipe: Recipe) -> None:
        try:
            with records.writing(self.folder):
                (self.folder / _COMPLETE).unlink(missing_ok=True)
                for remains in filter(Path.exists, (self.folder, self.scratch)):
                    shutil.rmtree(remains)
                self.scratch.mkdir()
                for name in {LOCK, PROJECT, REQUIREMENTS, CONSTRAINTS} & recipe.files.keys():
                    (self.scratch / name).write_text(recipe.files[name], encoding="utf-8")
            venv = [self.facts["base"], "-m", "venv", "--without-pip", str(self.folder)]
            self.run("Creating the environment", *venv)
            if LOCK in recipe.files:
                self.sync(recipe)
            elif recipe.files[REQUIREMENTS]:
                self.install(recipe)
            records.mark(self.folder / _COMPLETE)
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def sync(self, recipe: Recipe) -> None:
        if not (uv := _find_uv()):
            self.run("Fetching uv to read uv.lock", *self.pip(), "--target", "tools", "uv")
            uv = str(self.scratch / "tools/bin/uv")
        flags = ["--frozen", "--no-dev", "--no-install-project", "--compile-bytecode"]
        flags += [f"--no-install-package={name}" for name in recipe.left_out]
        self.run("Installing with uv", uv, "sync", "--python", self.interpreter, *flags)

    def install(self, recipe: Recipe) -> None:
        files = ["-r", REQUIREMENTS, *(["-c", CONSTRAINTS] if CONSTRAINTS in recipe.files else [])]
        if not (uv := _find_uv()):
            self.run("Installing with pip", *self.pip(), *files)
            return
        flags = ["--python", self.interpreter, "--compile-bytecode"]
        # uv ignores these lines in a requirements file, so they are given to it as flags.
        for line in recipe.files[REQUIREMENTS].splitlines():
            if line == "--pre":
                flags.append("--prerelease=allow")
            elif line.startswith("--trusted-host "):
                flags.append(f"--allow-insecure-host={line.split()[1]}")
        # As pip does, look further when an extra index (PyTorch's, say) has only an old version.
        if "--extra-index-url" in recipe.files[REQUIREMENTS]:
            flags.append(f"--index-strategy={os.getenv('UV_INDEX_STRATEGY', 'unsafe-first-match')}")
        self.run("Installing with uv", uv, "pip", "install", *flags, *files)

    def pip(self) -> list[str]:
        """Return the start of a pip command that installs into the environment."""
        install = ["install", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]
        if _numbers(self.facts["pip"]) >= [22, 3]:
            return [self.python, "-m", "pip", "--python", self.interpreter, *install]
        if not self.facts["ensurepip"]:
            raise BuildError(
                f"Nothing can install packages: the host has no uv, and {self.python} has neither "
                "ensurepip nor pip 22.3 or later. Put uv in ~/.local/bin, which needs no root, "
                "or have the system's python3-venv package installed."
            )
        self.run("Setting up pip", self.interpreter, "-m", "ensurepip")
        return [self.interpreter, "-m", "pip", *install]

    def run(self, doing: str, *command: str) -> None:
        self.say(f"{doing}.")
        env = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
        env |= {"PIP_USER": "0", "NO_COLOR": "1", "UV_PROJECT_ENVIRONMENT": str(self.folder)}
        # The child shares the lock: if we are killed, the next builder waits until it has gone.
        _run(list(command), doing, self.say, cwd=self.scratch, env=env, pass_fds=[self.lock])


def _find_uv() -> str | None:
    """Return the path of uv, or None.

    The folders that uv installs itself in are searched too, because a login that is not interactive
    often lacks them on its PATH.
    """
    usual = map(os.path.expanduser, ("~/.local/bin", "~/.cargo/bin"))
    found = shutil.which("uv", path=os.pathsep.join([*os.get_exec_path(), *usual]))
    return found and os.path.abspath(found)


def _run(command: list[str], doing: str, say: Callable[[str], None], **options: Any) -> list[str]:
    """Run a command and return its last lines, or raise BuildError if it fails.

    It runs in a session of its own, so that it cannot prompt.
    """
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
    except OSError as error:
        raise BuildError(f"Cannot run {command[0]}: {error.strerror}.") from None
    last: deque[str] = deque(maxlen=20)
    with child:
        try:
            for raw in child.stdout or ():
                if line := URL_LOGIN.sub("****", raw.decode(errors="replace").rstrip()):
                    last.append(line)
                    say(line)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise
    if code := child.returncode:
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        raise BuildError("\n  ".join([f"{doing} failed with {how}:", *last]))
    return list(last)
