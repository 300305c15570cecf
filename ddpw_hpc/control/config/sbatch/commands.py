"""Picking the commands that prepare the environment out of a batch script."""

from __future__ import annotations

import re
from typing import Any

from ....spec.environment import RESERVED
from ....targets.scripts import split_commands

_SETUP = re.compile(
    r"(module|ml|source|\.|export|unset|ulimit|workon)(\s|$)"
    r"|(conda|mamba|micromamba|pyenv) (de)?activate"
    r"|spack (env|load)|eval\s.*(conda|mamba|spack|pyenv|module)"
)
_LAUNCH = re.compile(
    r"(^|&&|;)\s*(\w+=\S*\s+)*(time\s+|exec\s+)?(\S*/)?"
    r"(srun|mpirun|mpiexec|torchrun|python[\d.]*|accelerate|deepspeed|apptainer|singularity)\s"
)
_ASSIGNED = re.compile(r"(?:^|\s)([A-Za-z_]\w*)=(\S*)")
_ASSIGNMENT = re.compile(r"""([A-Za-z_]\w*)=("[^"]*"|'[^']*'|\$\(.*\)|\S)*\s*(#.*)?""")
_SECRET = re.compile(r".*(TOKEN|SECRET|PASSWORD|_KEY)(_KEY|_ID)?")
_RELATIVE_SOURCE = re.compile(r"""(source|\.)\s+["']?[^/~$"'\s]""")


def fields(body: str, notes: list[str]) -> dict[str, Any]:
    """Return the `setup` and `secrets` fields for a script. Other commands go to `notes`."""
    commands, unparsed = split_commands(body)
    launch = next(
        (i for i, command in enumerate(commands) if _LAUNCH.search(command)), len(commands)
    )
    setup: list[str] = []
    secrets, left_out = (
        [],
        [f"bash cannot parse this, so it is left out: {unparsed[:200]}"] * bool(unparsed),
    )
    # Go backwards, so that a command can be kept when a later kept line depends on it.
    for position, command in reversed(list(enumerate(commands))):
        is_assignment = command.startswith("export") or _ASSIGNMENT.fullmatch(command)
        assigned = dict(_ASSIGNED.findall(command)) if is_assignment else {}
        if hidden := [
            n for n, value in assigned.items() if _SECRET.fullmatch(n) and "$" not in value
        ]:
            secrets += hidden
            left_out.append(
                f"{hidden[0]} looks like a secret, so its value is left out. Export it "
                "before you submit."
            )
        elif ours := RESERVED & assigned.keys():
            left_out.append(f"left out, because ddpw sets {min(ours)}: {command}")
        elif position < launch and (_SETUP.match(command) or _is_needed(command, setup)):
            setup.insert(0, command)
        else:
            left_out.append(f"left out: {command}")
    notes += reversed(left_out)
    return {"setup": setup or None, "secrets": secrets or None}


def _is_needed(command: str, later: list[str]) -> bool:
    """Whether one of the `later` setup lines depends on this `cd` or assignment."""
    if command.startswith("cd "):
        return any(_RELATIVE_SOURCE.match(line) for line in later)
    assignment = _ASSIGNMENT.fullmatch(command)
    return bool(assignment and any(re.search(rf"\b{assignment[1]}\b", line) for line in later))
