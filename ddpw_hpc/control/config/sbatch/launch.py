"""What a script's launch line starts: how many processes, with which Python, and in what."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from ....targets.scripts import LEADING_VARIABLE
from . import shell
from .resources import Allocation


@dataclass
class Launch:
    """A launch line, which is filled in as its launchers are read from left to right."""

    held: Allocation
    nodes: int = 1
    tasks: int = 1
    """The processes that srun or mpirun starts on each node."""
    children: int = 1
    """The ranks that each of those starts through a launcher such as torchrun."""
    task_cpus: int | None = None
    """The CPUs of each task, if srun names a number."""
    launchers: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)
    """What follows the flags in a `ddpw run` that runs the same."""
    fields: dict[str, Any] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)
    """The commands that do to the environment what the line itself does."""
    notes: list[str] = field(default_factory=list)

    @property
    def ranks(self) -> int:
        """The number of processes on each node."""
        return self.tasks * self.children

    @property
    def in_container(self) -> bool:
        return "template" in self.fields

    def count(self, flag: str, text: str, otherwise: int) -> int:
        """Return the number that a flag gives, or `otherwise` if that cannot be known yet."""
        if re.fullmatch("[0-9]{1,9}", text) and int(text):
            return int(text)
        if text:
            self.notes.append(
                f"{flag} is {text}, which is known only when the script runs. {otherwise} is taken."
            )
        return otherwise

    def spread(self, flag: str, total: int) -> int:
        """Return each node's part of a number of processes."""
        self.nodes = min(self.nodes, total)
        if total % self.nodes:
            self.notes.append(
                f"{flag}={total} does not divide among {self.nodes} nodes, and is rounded up."
            )
        return -(-total // self.nodes)

    def leave_out(self, launcher: str, flags: list[str], advice: str = "") -> None:
        if flags:
            self.notes.append(f"left out of {launcher}: {' '.join(flags)}. {advice}".strip())

    def export(self, name: str, value: str) -> None:
        self.setup.append(f"export {name}={shell.written(value)}")

    def carried(self, value: str, variable: str) -> str:
        """Return a value in a form that `interpreter` or a template's option can hold.

        Those expand only a variable at their start, so setup works out anything more.
        """
        leading = LEADING_VARIABLE.match(value)
        if not re.search("[$`]", value[leading.end() if leading else 0 :]):
            return value
        self.setup.append(f"{variable}={shell.written(value)}")
        return f"${variable}"

    def use_python(self, path: str) -> None:
        """Set the interpreter, unless an outer command has named one."""
        if "interpreter" not in self.fields:
            if "/" in path and path[0] not in "/$" and not self.in_container:
                path = f"$PWD/{path.removeprefix('./')}"
                self.setup.append(f"job_python={shell.written(path)}")
                path = "$job_python"
            path = self.carried(path, "job_python")
            home = re.match(r"\$(HOME|\{HOME\})/", path) if not self.in_container else None
            self.fields["interpreter"] = f"~/{path[home.end() :]}" if home else path
