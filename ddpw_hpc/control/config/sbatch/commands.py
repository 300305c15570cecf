"""Dividing a batch script's commands into its setup, its launch line, and what is left out."""

from __future__ import annotations

import os
import re

from ....spec.environment import RESERVED
from ....targets.scripts import split_commands
from . import launch_line, shell
from .launch import Launch
from .resources import Allocation
from .secrets import Hidden

_LOGIN = (
    "source /etc/profile || true\n"
    "for job_file in ~/.bash_profile ~/.bash_login ~/.profile; do "
    'if [ -r "$job_file" ]; then source "$job_file" || true; break; fi; done\n'
)
_STAYS = re.compile(r"""cd\s+["']?(\.|\$\{?(SLURM_SUBMIT_DIR|PWD)\}?)/?["']?""")
_USES_FOLDER = re.compile(r"""(source|\.|mkdir(\s+-\w+)?)\s+["']?[^/~$"'\s-]|PWD|pwd| run """)
_UNKNOWN_TO_SETUP = re.compile(r"\$\{?([0-9@*]|BASH_SOURCE|SLURM_ARRAY_\w+|SLURM_TASKS_PER_NODE)")


def start_up(script: str, notes: list[str]) -> str:
    """Return the commands that the script's first line has the shell run before all others."""
    first = script.partition("\n")[0]
    if first.startswith("#!") and not re.search(r"\b(ba)?sh\b", first):
        notes.append(f"the script starts with {first}, but its commands are read as bash.")
    return _LOGIN if re.match(r"#!.*sh\s(.*\s)?(-[a-z]*l[a-z]*|--login)\b", first) else ""


def read(
    body: str, held: Allocation, hidden: Hidden, notes: list[str]
) -> tuple[Launch | None, list[str]]:
    """Return the script's launch line and the setup before it. Other commands go to `notes`."""
    whole, unparsed = split_commands(body)
    commands = [hidden.by_reference(command) for command in whole]
    if unparsed:
        notes.append(f"bash cannot parse this, so it is left out: {hidden.removed(unparsed)[:200]}")
    launches = _launches(commands, held)
    if not launches:
        return None, _setup(commands, set(), "", notes)
    position, part = max(launches, key=lambda place: (_weight(launches[place]), place))
    launch, parts = launches[position, part], shell.simple_commands(commands[position])
    beside = [" ".join(words) for words in parts]
    in_block = shell.is_block(commands[position])
    if in_block or re.search(r"[^&]&\s*$", commands[position]):
        launch.notes.append(
            "the program is started in a loop, a condition, a function or the background. The "
            f"profile describes one run of this: {beside[part]}"
        )
    earlier = [] if in_block else beside[:part]  # Those in a block may not all run.
    before = [*commands[:position], *earlier, *launch.setup]
    others = {commands[at] for (at, _), other in launches.items() if _weight(other)[0]}
    setup = _setup(before, others, str(launch.fields), notes)
    after = [*beside[len(earlier) : part], *beside[part + 1 :], *commands[position + 1 :]]
    notes += [f"left out: {command}" for command in after if not _only_reports(command)]
    if launch.program[0] == "--" and not launch.in_container:
        launch.notes.append(
            f"{launch.program[1]} is not a Python or a launcher that the import knows, so any "
            "Python and processes that it starts itself are not in the profile."
        )
    notes += launch.notes
    return launch, setup


def _launches(commands: list[str], held: Allocation) -> dict[tuple[int, int], Launch]:
    """Return what each simple command launches, by its command's position and its own in that."""
    variables, found = shell.Variables(held.variables), {}
    functions = set(map(shell.function_name, commands))
    for position, command in enumerate(commands):
        certain = not shell.is_block(command)
        for part, words in enumerate(shell.simple_commands(command)):
            if words[0] not in functions and (launch := launch_line.read(words, variables, held)):
                found[position, part] = launch
            variables.learn(words, certain=certain and not (part and command.startswith("[")))
    return found


def _weight(launch: Launch) -> tuple[bool, int, bool]:
    """Return a key that is highest for the launch that the script is most likely there for."""
    is_python = "interpreter" in launch.fields
    return is_python or bool(launch.launchers), launch.nodes * launch.ranks, is_python


def _only_reports(command: str) -> bool:
    parts = shell.simple_commands(command)
    writes = re.search(r">(?!&|\s*/dev/null)", command)
    return not writes and all(launch_line.REPORTS.fullmatch(words[0]) for words in parts)


def _setup(commands: list[str], launches: set[str], used: str, notes: list[str]) -> list[str]:
    """Return the commands that make the environment. `used` is more text that needs variables."""
    preparing = [c for c in commands if c not in launches and _prepares(c)]
    functions = set(map(shell.function_name, preparing))
    setup: list[str] = []
    found: list[str] = []
    # Go backwards, so that a command can be kept when a later kept line depends on it.
    for position, command in reversed(list(enumerate(commands))):
        parts, later = shell.simple_commands(command), "\n".join([*setup, used])
        names = {name for words in parts for name in shell.assigned(words)}
        is_needed = any(re.search(rf"\b{name}\b", later) for name in names)
        moves = any(words[0] in ("cd", "pushd") for words in parts)
        if _STAYS.fullmatch(command) or re.fullmatch(r"(export )?(\w+)=\$\2", command):
            continue
        if moves:
            found.append(
                "a job starts where it is submitted, so submit from the folder that this leads "
                f"to: {command}"
            )
        if names and names <= RESERVED and len(parts) == 1 and not is_needed:
            found.append(f"left out, because ddpw sets {min(names)}: {command}")
        elif command not in launches and (
            command in preparing
            or is_needed
            or any(_is_exported(name, commands[:position]) for name in names)
            or any(words[0] in functions for words in parts)
            or (moves and _USES_FOLDER.search(later))
        ):
            # A false test is no failure in a script, but it would be one in setup.
            is_test = re.match(r"(\[|test )", command) and "#" not in command
            setup.insert(0, f"{command} || true" if is_test else command)
            if odd := _UNKNOWN_TO_SETUP.search(re.sub("'[^']*'", "", command)):
                found.append(f"${odd[1]} has another value or none in setup: {command}")
        elif not moves and not _only_reports(command):
            found.append(f"left out: {command}")
    notes += reversed(found)
    return setup


def _prepares(command: str) -> bool:
    return any(launch_line.SETUP.match(" ".join(words)) for words in shell.simple_commands(command))


def _is_exported(name: str, earlier: list[str]) -> bool:
    """Whether an assignment without `export` reaches the program all the same."""
    exporting = re.compile(rf"\bexport\b.*\b{name}\b|\bset (-\w*a|-o allexport)")
    return name in os.environ or name.endswith("PATH") or any(map(exporting.search, earlier))
