"""Converting sbatch's options, many of them per task or per CPU, to Platform's per-node fields."""

from __future__ import annotations

import math
import re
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

    def memory(self, cpus: int, gpus: int) -> float | None:
        given = [(name, str(self.rest.pop(name))) for name in list(self.rest) if name in _MEMORY]
        if not given:
            return None
        name, text = given[-1]
        self.notes += [f"--{other} is left out: --{name} comes later." for other, _ in given[:-1]]
        try:
            gib = parse_gib(f"{text}M" if text.isdecimal() else text)  # A bare number is megabytes.
        except ValueError:
            raise PlatformError(f"--{name} must be a size such as 16G, not {text!r}.") from None
        return gib * {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": max(gpus, 1)}[name]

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


def fields(options: Options, notes: list[str]) -> dict[str, Any]:
    """Return the Platform fields for sbatch options, noting what is changed or left out."""
    reader = _Reader(options, notes)
    nodes, tasks = reader.count("nodes"), reader.count("ntasks")
    each = reader.count("ntasks-per-node") or reader.count("tasks-per-node")
    how, gpu_type, gpus = reader.gpus() or (None, None, 0)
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
    each = each or (per_gpu or 0) * gpus or 1
    gpus *= each if how == "gpus-per-task" else 1
    per_task, cpus_per_gpu = reader.count("cpus-per-task"), reader.count("cpus-per-gpu")
    cpus = (cpus_per_gpu or 0) * gpus or each * (per_task or 1)
    found = {
        "n_nodes": nodes,
        "n_gpus_per_node": gpus or None,
        "gpu_type": gpu_type,
        "gpu_request": how if how in ("gres", "gpus") else None,
        "n_cpus_per_node": cpus,
        # One task with several GPUs starts its own ranks, as torchrun does: one for each GPU.
        "n_procs_per_node": each if each > 1 else None,
        "mem_per_node": reader.memory(cpus, gpus),
        "timeout_min": reader.minutes(),
    }
    for option in [option for option in reader.rest if option in _LEFT_OUT]:
        value = reader.rest.pop(option)
        notes.append(
            f"--{option}{'' if value is True else f'={value}'} is left out. {_LEFT_OUT[option]}"
        )
    plain = {field: reader.rest.pop(option, None) or None for option, field in _PLAIN.items()}
    return plain | found | {"slurm_additional_parameters": reader.rest or None}
