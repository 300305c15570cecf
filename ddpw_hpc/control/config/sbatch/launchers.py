"""The programs that start several processes. Each reader returns the command that is started."""

from __future__ import annotations

import re

from ....spec.errors import PlatformError
from ....targets.slurm import option_names
from .. import torchrun_options
from . import flags
from .launch import Launch

_MODULE = ("-m", "--module")
_SRUN_SWITCHES = (
    f"-[luvKOQsE]|--({'|'.join(sorted(option_names.BARE - {'wait'}))}"
    "|exact|label|overlap|pty|unbuffered|whole|kill-on-bad-exit|preserve-env|multi-prog)"
)
_SRUN_SHORT = {f"-{letter}": f"--{name}" for letter, name in option_names.SHORT.items()}
# ddpw's own srun does the same, or the option changes only how output looks.
_SRUN_NEEDLESS = re.compile(
    r"(-[luvK]|--(label|unbuffered|verbose|quiet|kill-on-bad-exit|wait|jobid|whole|overlap))=.*"
    r"|--(cpu-bind|gpu-bind|mpi)=none"
)
_MPI_EACH = ("-N", "-npernode", "--npernode", "-ppn", "--ppn", "-perhost")
_MPI_TOTAL = ("-n", "--n", "-np", "--np", "-c")


def srun(launch: Launch, words: list[str]) -> list[str]:
    found, rest = flags.split(words, _SRUN_SWITCHES, short="nNcGKwxW")
    given, held = {_SRUN_SHORT.get(name, name): value for name, value in found}, launch.held
    launch.nodes = launch.count("srun's --nodes", given.pop("--nodes", ""), held.nodes)
    each = given.pop("--ntasks-per-node", given.pop("--tasks-per-node", ""))
    launch.tasks = launch.count("srun's --ntasks-per-node", each, held.tasks)
    if total := given.pop("--ntasks", ""):
        count = launch.count("srun's --ntasks", total, launch.nodes * launch.tasks)
        launch.tasks = launch.spread("srun's --ntasks", count)
    if cpus := given.pop("--cpus-per-task", ""):
        launch.task_cpus = launch.count("srun's --cpus-per-task", cpus, held.task_cpus or 1)
    if re.search("cores|threads|rank|mask|map|ldoms|sockets", given.get("--cpu-bind", "")):
        launch.fields["bind_cpus"] = True
        launch.notes.append(
            f"srun's --cpu-bind={given.pop('--cpu-bind')} becomes bind_cpus, which gives each rank "
            "cores of its own, but chooses them itself."
        )
    exports = [item.partition("=") for item in given.pop("--export", "ALL").split(",")]
    for name, _, value in (item for item in exports if item[1]):
        launch.export(name, value)
    if exports[0][0].upper() != "ALL":
        launch.notes.append("srun's --export limits the environment, but ranks get all of it.")
    if image := given.pop("--container-image", ""):
        options: dict[str, object] = {"image": launch.carried(image, "job_image")}
        if re.fullmatch("[^$`]+", given.get("--container-mounts", "")):
            options["mounts"] = given.pop("--container-mounts").split(",")
        launch.fields |= {"template": "pyxis", "template_options": options}
    others = [flag for flag in given.items() if not _SRUN_NEEDLESS.fullmatch("=".join(flag))]
    advice = "A target's srun_args go to the srun that starts one task on each node."
    launch.leave_out("srun", flags.joined(others), advice)
    return rest


def mpirun(launch: Launch, words: list[str]) -> list[str]:
    # These take two words, which become one here.
    pending, words = words[::-1], []
    while pending:
        words.append(pending.pop())
        if words[-1] in ("-mca", "--mca", "-genv", "-env") and len(pending) > 1:
            words.append(f"{pending.pop()}={pending.pop()}")
    found, rest = flags.split(words, "-l|--(oversubscribe|allow-run-as-root)")
    launch.nodes, launch.tasks = launch.held.nodes, launch.held.tasks
    others, total = [], None
    for name, value in found:
        each = re.match(r"ppr:(.+?):node", value) if name.endswith("-map-by") else None
        if each or name in _MPI_EACH:
            launch.tasks = launch.count(
                f"mpirun's {name}", each[1] if each else value, launch.tasks
            )
        elif name in _MPI_TOTAL:
            total = value
        elif name not in ("-x", "-genv", "-env"):
            others.append((name, value))
        elif "=" in value:
            launch.export(*value.split("=", 1))
    if total:
        count = launch.count("mpirun's -n", total, launch.nodes * launch.tasks)
        launch.nodes = min(launch.nodes, -(-count // launch.tasks))  # It fills one node first.
        launch.tasks = launch.spread("mpirun's -n", count)
    launch.leave_out("mpirun", flags.joined(others))
    launch.notes.append(
        "the ranks get torchrun's variables, but neither MPI's variables nor an MPI world. A "
        "program that needs those runs with `srun --mpi=pmix ddpw run ...`."
    )
    return rest


def _python_program(found: flags.Flags, rest: list[str]) -> list[str]:
    """Return the command that a launcher of Python scripts starts in each rank."""
    names = {name for name, _ in found}
    if "--no-python" in names:
        return rest
    return ["python3", *["-m"] * bool(names & {*_MODULE}), *rest]


def _on_nodes(launch: Launch, flag: str, text: str) -> None:
    """Check a launcher's number of nodes against the copies of it that are started."""
    copies = launch.nodes * launch.tasks
    if text.isdecimal() and int(text) != copies:
        launch.notes.append(
            f"{flag} is {text}, but the script starts that launcher {copies} time(s). The profile "
            f"has the ranks of {copies}."
        )


def torchrun(launch: Launch, words: list[str]) -> list[str]:
    switches = f"-m|--(module|use-env|{'|'.join(torchrun_options.SWITCHES)})"
    found, rest = flags.split(words, switches, short="rt")
    given = {torchrun_options.OTHER_NAMES.get(name, name.lstrip("-")): v for name, v in found}
    gpus, wanted = launch.held.task_gpus, given.get("nproc-per-node", "1")
    cpus = launch.task_cpus or launch.held.task_cpus or 1
    counted = {"gpu": gpus, "cpu": cpus, "auto": gpus or cpus}.get(wanted) or wanted
    launch.children = launch.count("torchrun's --nproc-per-node", str(counted), gpus or 1)
    _on_nodes(launch, "torchrun's --nnodes", given.get("nnodes", "1"))
    # ddpw finds an address and a free port, which suit whichever nodes the job gets.
    kept = {name: v for name, v in given.items() if not name.startswith(("master-", "rdzv-"))}
    late = [n for n in ("max-restarts", "log-dir", "start-method") if "$" in kept.get(n, "")]
    unknown = [(f"--{name}", kept.pop(name)) for name in late]
    launch.leave_out("torchrun", flags.joined(unknown), "Only the running script knows the value.")
    try:
        launch.fields |= torchrun_options.fields(kept)
    except PlatformError as error:
        raise PlatformError(f"torchrun's {error}") from None
    launch.notes += torchrun_options.impossible(kept) + torchrun_options.without_effect(kept)
    if launch.children > 1:
        launch.setup.append('export OMP_NUM_THREADS="${OMP_NUM_THREADS-1}"')
    return _python_program(found, rest)


def _passes_local_rank(launch: Launch, launcher: str) -> None:
    launch.notes.append(
        f"{launcher} gives each rank a --local_rank argument, and ddpw does not. The program must "
        "read the variable LOCAL_RANK."
    )


def distributed_launch(launch: Launch, words: list[str]) -> list[str]:
    if not {"--use-env", "--use_env"} & {*words}:
        _passes_local_rank(launch, "torch.distributed.launch")
    return torchrun(launch, words)


def accelerate(launch: Launch, words: list[str]) -> list[str]:
    found, rest = flags.split(words, "-m|--(module|no-python|multi-gpu|cpu|use-.*)")
    given, copies = dict(found), launch.nodes * launch.tasks
    gpus = 0 if "--cpu" in given else launch.held.task_gpus
    if not (total := given.pop("--num-processes", "")):
        launch.notes.append(
            "accelerate may take its number of processes from a configuration file, which is not "
            "read. One rank for each GPU is taken."
        )
    count = launch.count("accelerate's --num_processes", total, (gpus or 1) * copies)
    launch.children = max(1, count // copies)
    _on_nodes(launch, "accelerate's --num_machines", given.pop("--num-machines", ""))
    if precision := given.pop("--mixed-precision", ""):
        launch.export("ACCELERATE_MIXED_PRECISION", precision)
    meeting = re.compile(r"--(main-process-|machine-rank|rdzv-|same-network|multi-gpu|no-python)")
    others = [flag for flag in given.items() if not (meeting.match(flag[0]) or flag[0] in _MODULE)]
    advice = "To keep its settings, use `ddpw run --procs 1 -- accelerate launch ...`."
    launch.leave_out("accelerate launch", flags.joined(others), advice)
    return _python_program(found, rest)


def deepspeed(launch: Launch, words: list[str]) -> list[str]:
    found, rest = flags.split(words, "--(module|no-.*)")
    given = dict(found)
    each = given.pop("--num-gpus", given.pop("--num-accelerators", ""))
    launch.children = launch.count("deepspeed's --num_gpus", each, launch.held.task_gpus or 1)
    if given.pop("--hostfile", given.pop("-H", "")):  # It reaches the other nodes itself.
        nodes = given.pop("--num-nodes", "")
        launch.nodes = launch.count("deepspeed's --num_nodes", nodes, launch.held.nodes)
    if given.pop("--no-local-rank", None) is None:
        _passes_local_rank(launch, "deepspeed")
    own = ("--master-", "--module", "--no-python", "--node-rank", "--no-ssh")
    launch.leave_out(
        "deepspeed", flags.joined([f for f in given.items() if not f[0].startswith(own)])
    )
    return _python_program(found, rest)
