"""Converting sbatch's options, many of them per task or per CPU, to Platform's per-node fields."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from ....spec.checks import OWN_DIRECTIVES
from ....spec.errors import PlatformError
from ....spec.units import parse_gib, parse_seconds
from .directives import Options

_PLAIN = {
    "job-name": "name",
    "partition": "partition",
    "account": "account",
    "qos": "qos",
    "constraint": "constraint",
}
_LEFT_OUT = OWN_DIRECTIVES | {
    "chdir": "A job starts where it is submitted.",
    "parsable": "`ddpw submit` prints the id.",
    "quiet": "Use verbose=False.",
}
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


@dataclass(frozen=True)
class Allocation:
    """What a script's directives ask for."""

    nodes: int
    tasks: int
    """The Slurm tasks on each node."""
    task_cpus: int | None
    """The CPUs of each task, if the script names a number."""
    gpus: int
    """The GPUs on each node."""
    task_gpus: int
    """The GPUs that each task sees."""
    variables: dict[str, str]
    """The variables in which sbatch tells the script of these numbers."""
    fields: dict[str, Any]
    """The Platform fields that do not depend on what the script launches."""


class _Reader:
    """A reader that removes each option it understands. Those in `rest` are passed on unchanged."""

    def __init__(self, options: Options, notes: list[str]) -> None:
        self.rest, self.notes = dict(options), notes

    def count(self, name: str) -> int | None:
        text = self.rest.pop(name, None)
        if text is None:
            return None
        match = re.fullmatch(r"([0-9]+)(-[0-9]+)?", str(text))
        if not match or int(match[1]) == 0 or (match[2] and name != "nodes"):
            raise PlatformError(f"--{name} must be a positive whole number, not {text!r}.")
        if match[2] and match[2] != f"-{match[1]}":
            self.notes.append(f"--nodes={text} is a range. Its least, {match[1]}, is taken.")
        return int(match[1])

    def per_node(self, name: str, total: int, nodes: int) -> int:
        if total % nodes:
            self.notes.append(
                f"--{name}={total} does not divide among {nodes} nodes, and is rounded up."
            )
        return math.ceil(total / nodes)

    def gpus(self) -> tuple[str, str | None, int] | None:
        """Return the option that asks for GPUs, their type and their number, or None."""
        resources = [item for item in str(self.rest.pop("gres", "")).split(",") if item]
        on_gpus = [item for item in resources if re.match(r"(gres[:/])?gpu(:|$)", item)]
        if others := [item for item in resources if item not in on_gpus]:
            self.rest["gres"] = ",".join(others)
        asked = {"gres": ",".join(item.partition("gpu")[2][1:] or "1" for item in on_gpus)}
        asked |= {
            name: str(self.rest.pop(name, ""))
            for name in ("gpus-per-node", "gpus-per-task", "gpus")
        }
        for name, text in asked.items():
            match = re.fullmatch(r"(?:([^:,]+):)?([0-9]+)|([^:,]+)", text)
            if text and not match:
                raise PlatformError(
                    f"--{name} asks for {text!r}. One type of GPU and a count can be imported."
                )
            if match:
                return name, match[1] or match[3], int(match[2] or 1)
        return None

    def memory(self) -> float | None:
        """Return the memory of a node. An amount for each CPU or GPU stays an sbatch option."""
        given = [(name, str(self.rest.pop(name))) for name in list(self.rest) if name in _MEMORY]
        if not given:
            return None
        name, text = given[-1]
        self.notes += [f"--{other} is left out: --{name} comes later." for other, _ in given[:-1]]
        try:
            gib = parse_gib(f"{text}M" if text.isdecimal() else text)  # A bare number is megabytes.
        except ValueError:
            raise PlatformError(f"--{name} must be a size such as 16G, not {text!r}.") from None
        if name == "mem" or not gib:
            return gib
        self.rest[name] = text
        return None

    def minutes(self) -> int | None:
        text = str(self.rest.get("time", "-1"))
        try:
            seconds = 0 if text.lower() in ("-1", "infinite", "unlimited") else parse_seconds(text)
        except ValueError:
            raise PlatformError(
                f"--time must be a duration such as 4:00:00, not {text!r}."
            ) from None
        # "No limit" stays an sbatch option, since a Platform without a limit gets the site's.
        if seconds:
            del self.rest["time"]
        return math.ceil(seconds / 60) or None


def read(options: Options, notes: list[str]) -> Allocation:
    """Return what sbatch's options ask for, noting what is changed or left out."""
    reader = _Reader(options, notes)
    nodes, tasks = reader.count("nodes"), reader.count("ntasks")
    each = reader.count("ntasks-per-node") or reader.count("tasks-per-node")
    how, gpu_type, gpus = reader.gpus() or (None, None, 0)
    named = {"NTASKS_PER_NODE": each}
    if how and how != "gres":
        named[how.upper().replace("-", "_")] = gpus
    if nodes is None:
        nodes = math.ceil(tasks / each) if tasks and each else 1
        if (tasks or 1) > 1 and not each:
            notes.append(f"--ntasks={tasks} comes without --nodes, so one node is asked for.")
    if tasks:
        each = reader.per_node("ntasks", tasks, nodes)
    if how == "gpus":
        gpus = reader.per_node("gpus", gpus, nodes)
    per_gpu = reader.count("ntasks-per-gpu")
    if per_gpu and each and not gpus:
        gpus = math.ceil(each / per_gpu)
    total = tasks or (each and each * nodes)
    each = each or (per_gpu or 0) * gpus or 1
    task_gpus, gpus = gpus, gpus * (each if how == "gpus-per-task" else 1)
    task_cpus = reader.count("cpus-per-task")
    if cpus_per_gpu := reader.count("cpus-per-gpu"):
        reader.rest["cpus-per-gpu"] = str(cpus_per_gpu)
    named |= {"NNODES": nodes, "JOB_NUM_NODES": nodes, "NTASKS": total, "NPROCS": total}
    named |= {"CPUS_PER_TASK": task_cpus, "GPUS_ON_NODE": gpus}
    found = {
        "n_gpus_per_node": gpus or None,
        "gpu_type": gpu_type,
        "gpu_request": how if how in ("gres", "gpus") else None,
        "mem_per_node": reader.memory(),
        "timeout_min": reader.minutes(),
    }
    if re.match("R?B", str(reader.rest.get("signal", "")).upper().rpartition(":")[0]):
        notes.append(
            f"--signal={reader.rest['signal']} goes to the batch script, which does not pass it "
            "on. Drop the B to signal the ranks, or use should_stop() in the program."
        )
    for option in [option for option in reader.rest if option in _LEFT_OUT]:
        value = reader.rest.pop(option)
        notes.append(
            f"--{option}{'' if value is True else f'={value}'} is left out. {_LEFT_OUT[option]}"
        )
    plain = {field: reader.rest.pop(option, None) or None for option, field in _PLAIN.items()}
    fields = plain | found | {"slurm_additional_parameters": reader.rest or None}
    variables = {f"SLURM_{name}": str(count) for name, count in named.items() if count}
    return Allocation(nodes, each, task_cpus, gpus, task_gpus, variables, fields)
