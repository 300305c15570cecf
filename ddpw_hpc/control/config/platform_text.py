"""Building a Platform from text, such as the command's flags or the dashboard's form."""

from __future__ import annotations

import ast
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from ...spec.errors import PlatformError
from ...spec.platform import Platform, given_fields
from .settings import layered

# Each flag's field, placeholder and help. Platform checks the values, so all are taken as text.
SINGLE = {
    "profile": ("profile", "NAME", "Start from this profile; the other flags win."),
    "target": (
        "target",
        "NAME",
        "local (the default), slurm, allocation, a configured one, remote, a provider, or cloud.",
    ),
    "allocation": ("allocation", "NAME", "Run in this held allocation."),
    "device": ("device", "KIND", "auto, cpu, gpu, mps or slurm."),
    "accelerator": ("accelerator", "KIND", "cpu, cuda, rocm or mps."),
    "nodes": ("n_nodes", "N", "Nodes."),
    "gpus": ("n_gpus_per_node", "[TYPE:]N", "GPUs on each node."),
    "procs": ("n_procs_per_node", "N", "Ranks on each node. By default one for each GPU."),
    "cpus": ("n_cpus_per_node", "N", "CPUs on each node."),
    "mem": ("mem_per_node", "SIZE", "Memory on each node, such as 64G."),
    "time": ("timeout_min", "SPAN", "The time limit, such as 90m or 1-12:00:00."),
    "partition": ("partition", "NAME", "The Slurm partition, or auto."),
    "account": ("account", "NAME", "The Slurm account."),
    "name": ("name", "NAME", "The job's name."),
    "trials_per_gpu": ("trials_per_gpu", "N", "In a sweep: trials at once on each GPU."),
    "trials_per_node": ("trials_per_node", "N", "In a sweep: trials that share an allocation."),
    "engine": ("engine", "KIND", "torchrun (the default), or ray."),
    "price_cap": ("price_cap", "DOLLARS", "The most that rented boxes may cost an hour."),
    "budget": ("budget", "DOLLARS", "The most that they may cost in all."),
    "source": ("source", "FOLDER", "Run in a copy of this folder; 'false' runs in place."),
}
REPEATED = {
    "env": ("NAME=VALUE", "Set a variable in the job."),
    "setup": ("COMMAND", "A shell command to run first."),
    "after": ("ID", "A job that must complete first."),
    "set": ("FIELD=VALUE", "Any other Platform field. FIELD.KEY=VALUE sets a dict's entry."),
}
_TEXT_FIELDS = {f.name for f in dataclasses.fields(Platform) if f.type in ("str", "str | None")}


def _pair(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise PlatformError(f"--{flag} takes {REPEATED[flag][0]}, not {text!r}.")
    return name, value


def literal(text: str) -> Any:
    """Parse text as JSON or as a Python literal, or return it unchanged if it is neither."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


def platform_from(given: Mapping[str, Any]) -> Platform:
    """Build a Platform from values keyed by flag.

    A flag in SINGLE has one string, and a flag in REPEATED has a list of strings.
    """
    flags: dict[str, Any] = {flag: given.get(flag) for flag in (*SINGLE, *REPEATED)}
    fields = {SINGLE[flag][0]: flags[flag] for flag in SINGLE if flags[flag] is not None}
    if ":" in (flags["gpus"] or ""):
        fields["gpu_type"], _, fields["n_gpus_per_node"] = flags["gpus"].rpartition(":")
    if (flags["source"] or "").lower() in ("true", "false"):
        fields["source"] = literal(flags["source"].lower())
    fields["env"] = dict(_pair("env", text) for text in flags["env"] or ()) or None
    fields["setup"], fields["after"] = flags["setup"] or None, flags["after"] or None
    for name, text in (_pair("set", text) for text in flags["set"] or ()):
        field, dot, key = name.partition(".")
        field = field.replace("-", "_")
        if not dot:
            fields[field] = text if field in _TEXT_FIELDS else literal(text)
        elif isinstance(entries := fields.get(field) or {}, dict):
            is_flag = field != "env" and text.lower() in ("true", "false")
            fields[field] = entries | {key: literal(text.lower()) if is_flag else text}
        else:
            raise PlatformError(f"--set {name}: {field} is not a dict.")
    try:
        return _built(fields)
    except PlatformError as error:
        # The message begins with the field's name, so add the flag that the user typed.
        typed = (f for f, row in SINGLE.items() if flags[f] and str(error).startswith(f"{row[0]} "))
        if flag := next((flag for flag in typed if flag != SINGLE[flag][0]), None):
            raise PlatformError(f"--{flag}: {error}") from None
        raise


def _built(fields: dict[str, Any]) -> Platform:
    if (name := fields.pop("profile", None)) is None:
        return Platform(**fields)
    return overlaid(
        Platform.from_profile(name),
        {k: v for k, v in fields.items() if v is not None or k == "ipc_groups"},
    )


def overlaid(base: Platform, fields: dict[str, Any]) -> Platform:
    """Return `base` with `fields` laid over it.

    The fields win, but dicts such as `env` are merged, and `setup` lines follow those of `base`.
    """
    if isinstance(fields.get("setup"), str):
        fields = fields | {"setup": [fields["setup"]]}
    merged = layered(given_fields(base), fields)
    return base.replace(**{name: merged[name] for name in fields})
