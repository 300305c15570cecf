"""Running Google's `colab` command, and reading what it prints."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import NoAnswerError
from . import causes

NAMELESS = "?"
_TRIES = 3
_NO_LOGIN = re.compile(r"To authorize colab-cli|default credentials|\b401\b|invalid_grant", re.I)
_THROTTLED = re.compile(r"\b429\b|Too Many Requests")


@dataclass(frozen=True)
class Session:
    """One runtime, as `colab sessions` lists it."""

    name: str
    endpoint: str
    hardware: str


def sessions(output: str) -> list[Session] | None:
    """Return the sessions in the output, or None if it is no list. A banner may come first."""
    rows = re.findall(r"^\[([^\]\n]+)\] (\S+) \| Hardware: (\S+)", output, re.MULTILINE)
    return [Session(*row) for row in rows] if rows or "No active sessions" in output else None


def balance(output: str) -> float | None:
    found = re.search(r"^Current balance: (-?[0-9]+(?:\.[0-9]+)?) compute", output, re.MULTILINE)
    return float(found[1]) if found else None


def gist(output: str) -> str:
    """Return the output's last line, with tokens hidden.

    The rest is dropped, because a traceback's frames may hold a runtime's token.
    """
    lines = [line for line in output.splitlines() if line.strip()]
    return causes.one_line(re.sub(r"(?i)(token=|bearer )\S+", r"\1***", "".join(lines[-1:])))


class Call:
    """One run of the `colab` command.

    It is never killed unless that is asked for, because `new` saves a runtime's name only as it
    ends.
    """

    def __init__(self, argv: list[str]) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def output(self, timeout: float | None) -> str | None:
        """Wait for the command and return its output, or None if it has not ended in time."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        with self._output as file:
            file.seek(0)
            return file.read().decode(errors="replace")


class Command:
    """The `colab` command for one credential, with a state file of our own."""

    def __init__(self, credential: Credential, folder: Path) -> None:
        self._credential = credential
        self._auth: str = credential.options.get("auth", "oauth2")
        self.state = folder.absolute() / "colab-sessions.json"

    def argv(self, *arguments: str) -> list[str]:
        name = self._credential.options.get("command", "colab")
        if not (program := shutil.which(Path(name).expanduser())):
            raise ProviderError(
                f"Colab needs Google's command, and {name!r} was not found. Install it with "
                "`uv tool install google-colab-cli`, or set the credential's `command`."
            )
        self.state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        options = ["--auth", self._auth, "--config", str(self.state)]
        return [str(Path(program).absolute()), *options, *arguments]

    def start(self, *arguments: str) -> Call:
        try:
            return Call(self.argv(*arguments))
        except OSError as error:
            raise ProviderError(f"The `colab` command cannot be run: {error}.") from None

    def run(self, what: str, *arguments: str) -> str:
        """Run a command that is safe to repeat, with a few tries, and return its output."""
        for attempt in range(_TRIES):
            time.sleep(self._credential.poll_interval * attempt)
            call = self.start(*arguments)
            if (output := call.output(self._credential.request_timeout)) is None:
                call.process.kill()
                call.output(None)
            failure = self.failure(what, call, output)
            if not failure:
                return output or ""
            if not isinstance(failure, NoAnswerError) and not is_throttled(output):
                break
        raise failure or AssertionError

    @contextmanager
    def _cell(self, name: str, code: str) -> Iterator[list[str]]:
        with tempfile.NamedTemporaryFile("w", suffix=".py", dir=self.state.parent) as file:
            print(code, file=file, flush=True)
            yield ["exec", "-s", name, "-f", file.name]

    def run_cell(self, name: str, code: str) -> list[str]:
        """Run code that is safe to repeat in a runtime's kernel, and return the lines it prints."""
        with self._cell(name, code) as arguments:
            return self.run("start a box", *arguments).splitlines()

    def leave_cell(self, name: str, code: str) -> bool:
        """Start code that never ends in a runtime's kernel, and return whether it is running.

        The command gives up on such a cell with a TimeoutError, and leaves the kernel alone.
        """
        with self._cell(name, code) as arguments:
            call = self.start(*arguments, "--timeout", f"{self._credential.poll_interval:g}")
            if (output := call.output(self._credential.request_timeout)) is None:
                call.process.kill()
                call.output(None)
        return output is None or "TimeoutError" in output

    def failure(self, what: str, call: Call, output: str | None) -> ProviderError | None:
        if output is None:
            return NoAnswerError(f"Colab did not answer in time when asked to {what}.")
        # Without a login, `sessions` can say that there are none, and exit with 0.
        failed = call.process.returncode != 0
        if "No valid default credentials" in output or (failed and _NO_LOGIN.search(output)):
            return ProviderError(
                "The `colab` command has no valid key: it is not logged in. "
                f"Run `colab --auth {self._auth} usage` in a terminal, and follow what it says."
            )
        if not failed:
            return None
        if is_throttled(output):
            return ProviderError(f"Colab's rate limit was reached when asked to {what}. Try later.")
        return NoAnswerError(f"Colab failed when asked to {what}.{causes.quoting(gist(output))}")

    def proxy(self, name: str, key_file: str) -> str:
        """Return the SSH ProxyCommand for a runtime.

        It first checks that the state file has the name, because `colab ssh` would rent a new
        runtime for a name that the file has lost.
        """
        known = shlex.join(["grep", "-qF", f'"{name}"', str(self.state)])
        bridge = shlex.join(self.argv("ssh", "--proxy-mode", "-s", name, "-i", key_file))
        return shlex.join(["sh", "-c", f"{known} && exec {bridge}"]).replace("%", "%%")


def is_throttled(output: str | None) -> bool:
    return bool(_THROTTLED.search(gist(output or "")))
