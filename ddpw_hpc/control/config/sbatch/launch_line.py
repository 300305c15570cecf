"""Following a command through its launchers and wrappers to the program that it starts."""

from __future__ import annotations

import itertools
import os
import re
import shlex

from . import flags, launchers, shell
from .launch import Launch
from .resources import Allocation

_SPREADERS = {
    "srun": launchers.srun,
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "ibrun"), launchers.mpirun),
}
# Each is keyed by its program and, if it has one, its subcommand. A module is keyed by its name.
_PYTHON_LAUNCHERS = {
    "torchrun": launchers.torchrun,
    "torch.distributed.run": launchers.torchrun,
    "torch.distributed.launch": launchers.distributed_launch,
    "accelerate launch": launchers.accelerate,
    "accelerate-launch": launchers.accelerate,
    "accelerate.commands.launch": launchers.accelerate,
    "deepspeed": launchers.deepspeed,
}
_RUNNERS = ("uv", "conda", "mamba", "micromamba", "pixi", "poetry", "pipenv", "pdm", "hatch")
_RUNNER_SWITCHES = (
    r"-[mqv]|--(no-(?!group|extra).*|all-.*|frozen|locked|offline|active|isolated|module|script"
    r"|exact|quiet|verbose|live-stream)"
)
_CONTAINER_SWITCHES = (
    r"-[cCefipuw]|--(nv|nvccli|rocm|cleanenv|contain(all)?|compat|fakeroot|no-home|no-init|userns"
    r"|writable(-tmpfs)?|no-eval|no-umask|ipc|pid|unsquash|sharens)"
)
_TRANSPARENT = ("time", "exec", "command", "nohup", "env", "stdbuf")
_WRAPPERS = {"nice": 0, "ionice": 0, "numactl": 0, "xvfb-run": 0, "timeout": 1, "taskset": 1}
"""Programs that start another in a way that is not carried over, and their own arguments."""
_PYTHON_VARIABLES = {"-O": ("PYTHONOPTIMIZE", "1"), "-OO": ("PYTHONOPTIMIZE", "2")}
_PYTHON_VARIABLES |= {"-B": ("PYTHONDONTWRITEBYTECODE", "1"), "-s": ("PYTHONNOUSERSITE", "1")}
_TOOL_MODULES = re.compile(r"pip|venv|virtualenv|ensurepip|compileall|torch\.utils\.collect_env")
SETUP = re.compile(
    r"(module|ml|source|\.|export|unset|ulimit|umask|workon|mkdir|deactivate)( |$)"
    r"|(conda|mamba|micromamba|pyenv) ((de)?activate|shell)|spack (env|load|unload)"
    r"|(declare|typeset) -\w*x|set [-+]\w*a\w*$|set [-+]o allexport"
    r"|eval .*(conda|mamba|spack|pyenv|module|pixi|direnv|hook|job_variables)"
)
"""The simple commands that prepare the environment."""
REPORTS = re.compile(
    r"echo|printf|date|hostname|pwd|which|whoami|env|printenv|nvidia-smi|rocm-smi|lscpu|ls|free"
    r"|df|true|:|wait|exit|set|clear"
)
"""The programs whose absence a job does not notice."""
_CHORES = re.compile(
    rf"{REPORTS.pattern}|cd|pushd|popd|cp|mv|rm|ln|tar|unzip|rsync|cat|tee|touch|chmod|sleep|trap"
    r"|git|pip3?|uv|conda|mamba|scontrol|sacct|seff|sbatch|squeue|sbcast|kill|grep|sed|awk|find"
    r"|head|tail|wget|curl|wandb|nvcc|make|test|\[\[?|for|case|function|shift|read|mapfile|return"
    r"|local|declare|readonly|shopt|jobstats|break|continue|type|hash"
)


def read(words: list[str], variables: shell.Variables, held: Allocation) -> Launch | None:
    """Return what a simple command launches, or None if it runs no program of the user's."""
    launch = Launch(held)
    _follow(launch, words, variables, depth=0)
    return launch if launch.program else None


def _follow(launch: Launch, written: list[str], variables: shell.Variables, depth: int) -> None:
    words = [part for word in written for part in variables.words(word)]
    spellings = {variables.value(w): w for w in written if shell.ASSIGNMENT.fullmatch(w)}
    while words and not SETUP.match(" ".join(words)):
        first, name = words[0], os.path.basename(words[0])
        pair = f"{name} {words[1]}" if len(words) > 1 else name
        if prefix := shell.ASSIGNMENT.fullmatch(first):
            made = f"{prefix[1]}={shell.written(prefix[2])}"
            launch.setup.append(f"export {spellings.get(words.pop(0), made)}")
        elif name in _SPREADERS:
            launch.launchers.append(name)
            words = _SPREADERS[name](launch, words[1:])
        elif key := next((key for key in (pair, name) if key in _PYTHON_LAUNCHERS), None):
            launch.launchers.append(key)
            launch.use_python(os.path.join(os.path.dirname(first), "python3"))
            words = _PYTHON_LAUNCHERS[key](launch, words[len(key.split()) :])
        elif name in _RUNNERS and pair.endswith(" run"):
            words = _runner(launch, first, words[2:])
        elif re.fullmatch("(apptainer|singularity) (exec|run)", pair):
            words = _container(launch, first, words[1], words[2:])
        elif name in _TRANSPARENT or name in _WRAPPERS:
            words = _wrapper(launch, name, words[1:])
        elif depth < 3 and (inner := _inner_script(name, words[1:])) is not None:
            return _follow_script(launch, inner, variables, depth + 1)
        elif flags.PYTHON.fullmatch(name) or _is_python_variable(words):
            launch.use_python(first)
            words = _python(launch, words[1:])
        else:
            if name and not _CHORES.fullmatch(name):
                launch.program = ["--", *words]
            break
    return None


def _is_python_variable(words: list[str]) -> bool:
    """Whether the program is a variable such as `$PYTHON`, whose value is not known yet."""
    return bool(re.fullmatch(r"\$[({]?[\w -]*python[\w ]*[)}]?", words[0], re.IGNORECASE))


def _inner_script(name: str, arguments: list[str]) -> str | None:
    """Return the commands that `bash -c` or `eval` is given, or None for any other command."""
    if name == "eval":
        return " ".join(arguments)
    for flag, script in itertools.pairwise(arguments):
        if name in ("bash", "sh", "zsh") and re.fullmatch("-[a-z]*c[a-z]*", flag):
            return script
    return None


def _follow_script(launch: Launch, script: str, variables: shell.Variables, depth: int) -> None:
    for words in shell.simple_commands(script):
        command = " ".join(words)
        if launch.program:
            launch.notes.append(f"left out: {command}")
        elif SETUP.match(command) or shell.assigned(words) or words[0] == "cd":
            variables.learn(words)
            if launch.in_container or re.search("SLURM_(PROC|LOCAL|NODE)ID", command):
                where = "in the container" if launch.in_container else "once for each task"
                launch.notes.append(f"left out, because it ran {where}: {command}")
            else:
                launch.setup.append(command)
        else:
            _follow(launch, words, variables, depth)
            if not launch.program and not REPORTS.fullmatch(words[0]):
                launch.notes.append(f"left out: {command}")


def _wrapper(launch: Launch, name: str, words: list[str]) -> list[str]:
    found, rest = flags.split(words, "-[vpaic]", short="oe")
    own = _WRAPPERS.get(name, 0)
    if name in _WRAPPERS or (name == "env" and found):
        launch.leave_out("the launch line", [name, *flags.joined(found), *rest[:own]])
    return [] if name == "command" and found else rest[own:]


def _runner(launch: Launch, program: str, words: list[str]) -> list[str]:
    """Read a command such as `uv run`. Setup takes over the environment that it would give."""
    found, rest = flags.split(words, _RUNNER_SWITCHES)
    # These give a temporary environment, which is gone once the runner has returned.
    passing = [flag for flag in found if re.match("--(with|isolated|script)", flag[0])]
    as_module = [name for name, _ in found if name in ("-m", "--module")]
    kept = [flag for flag in found if flag not in passing and flag[0] not in as_module]
    line = " ".join(map(shell.written, [program, "run", *flags.joined(kept)]))
    if launch.in_container:
        launch.notes.append(f"left out, because it ran in the container: {line}")
    else:
        ask = f"{line} bash -c {shlex.quote('export -p')}"
        launch.setup.append(f'job_variables=$({ask}) && eval "$job_variables"')
    launch.leave_out(f"{program} run", flags.joined(passing), "Add those packages to the project.")
    for folder in (value for name, value in found if name in ("--directory", "--cwd")):
        launch.notes.append(f"a job starts where it is submitted, so submit from {folder}.")
    if as_module or (rest and rest[0].endswith(".py")):
        return ["python", *["-m"] * bool(as_module), *rest]
    return rest


def _container(launch: Launch, program: str, action: str, words: list[str]) -> list[str]:
    found, rest = flags.split(words, _CONTAINER_SWITCHES, short="B")
    if not rest:
        return []
    options: dict[str, object] = {"image": launch.carried(rest[0], "job_image")}
    if program != "apptainer":
        options["program"] = launch.carried(program, "job_runtime")
    folders = [flag for flag in found if flag[0] in ("--pwd", "--cwd")]
    launch.leave_out(program, flags.joined(folders), "A job starts where it is submitted.")
    if kept := [word for flag in found if flag not in folders for word in flag if word]:
        options["flags"] = [launch.carried(word, f"job_flag{i}") for i, word in enumerate(kept)]
    if action == "run":
        launch.notes.append("the container is entered with exec, so its runscript does not run.")
    launch.fields |= {"template": "apptainer", "template_options": options}
    return rest[1:] or ["COMMAND"]


def _python(launch: Launch, words: list[str]) -> list[str]:
    """Read Python's arguments. Return a launcher's command if the module is one, else nothing."""
    words = list(words)
    while words and words[0].startswith("-") and words[0] != "-m":
        flag = words.pop(0)
        if len(flag) > 2 and flag[1] in "uBsO" and flag != "-OO":  # As in `-uO`.
            words.insert(0, f"-{flag[2:]}")
            flag = flag[:2]
        if flag in ("-c", "-V", "--version", "-"):
            return []
        if flag in _PYTHON_VARIABLES:
            launch.export(*_PYTHON_VARIABLES[flag])
        elif flag.startswith("-W") and words:
            launch.export("PYTHONWARNINGS", flag[2:] or words.pop(0))
        elif flag != "-u":
            launch.leave_out("python", [flag, *([words.pop(0)] if flag == "-X" and words else [])])
    if len(words) > 1 and words[0].startswith("-"):
        if words[1] in _PYTHON_LAUNCHERS:
            return words[1:]
        words = [] if _TOOL_MODULES.fullmatch(words[1]) else ["-m", *words[1:]]
    launch.program = words
    return []
