"""The `tracking` field: a Weights & Biases run for each job or trial, set up without its SDK."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from . import checks
from .errors import PlatformError, did_you_mean

KEY = "WANDB_API_KEY"
_VARIABLES = {
    "project": "WANDB_PROJECT",
    "entity": "WANDB_ENTITY",
    "group": "WANDB_RUN_GROUP",
    "mode": "WANDB_MODE",
    "base_url": "WANDB_BASE_URL",
}
_NOT_IN_NAMES = re.compile(r"[/\\#?%:]")


def _name(field: str, value: Any) -> str:
    if _NOT_IN_NAMES.search(name := checks.line(field, value)):
        raise checks.refuse(field, "free of / \\ # ? % and :", value)
    return name


_OPTIONS: dict[str, checks.Check] = {
    "project": _name,
    "entity": _name,
    "group": checks.line,
    "tags": lambda f, v: [checks.line(f, tag) for tag in checks.several(f, v, "a list of tags")],
    "mode": checks.one_of("online", "offline", "shared"),
    "base_url": checks.url,
    "secret_ref": checks.secret_reference,
}


def check(field: str, value: Any) -> dict[str, Any] | bool:
    """Return the tracking options as a dict, or False if tracking is turned off."""
    if isinstance(value, Mapping) and set(value) == {"wandb"}:
        value = value["wandb"]
    if value is True or value == "wandb":
        return {}
    if value is False:
        return False
    if not isinstance(value, Mapping):
        raise checks.refuse(field, "True, False or a dict such as {'project': 'name'}", value)
    for key in value.keys() - _OPTIONS.keys():
        hint = did_you_mean(str(key), _OPTIONS) or f" There are: {', '.join(_OPTIONS)}."
        raise PlatformError(f"{field} has no option {key!r}.{hint}")
    return {key: _OPTIONS[key](f"{field}[{key!r}]", item) for key, item in value.items()}


def completed(
    fields: dict[str, Any], environment: Mapping[str, str], folder: str
) -> dict[str, Any]:
    """Return a Platform's fields with the tracking options filled in, and the API key as a secret.

    Options that are not given come from the caller's `WANDB_*` variables. The project defaults to
    the name `folder`.
    """
    if not isinstance(fields.get("tracking"), dict):
        return fields
    variables = {**environment, **fields.get("env", {})}
    if variables.get("WANDB_MODE") == "disabled" and "mode" not in fields["tracking"]:
        return fields | {"tracking": False}
    own = {key: variables[name] for key, name in _VARIABLES.items() if variables.get(name)}
    options = {"project": _NOT_IN_NAMES.sub("-", folder) or "ddpw"} | own | fields["tracking"]
    reference = options.get("secret_ref") or (environment.get(KEY) and f"env://{KEY}")
    if reference and options.get("mode") != "offline":
        fields = fields | {"secrets": {KEY: reference} | fields.get("secrets", {})}
    return fields | {"tracking": options}


def run_id(job_id: str, trial: int | None) -> str:
    """Return the id of the Weights & Biases run of a job or a trial.

    It is made from the job's id, which is random and stays the same across attempts and retries.
    """
    return job_id if trial is None else f"{job_id}t{trial}"


def variables(
    options: dict[str, Any], job_id: str, name: str, rank: int, trial: int | None
) -> dict[str, str]:
    """Return the `WANDB_*` variables that direct one rank to the run of its job or trial."""
    ours = {"WANDB_RUN_ID": run_id(job_id, trial), "WANDB_RESUME": "allow", "WANDB_NAME": name}
    if trial is not None:
        ours |= {"WANDB_NAME": f"{name}-{trial}", "WANDB_RUN_GROUP": job_id}
    ours |= {variable: options[key] for key, variable in _VARIABLES.items() if key in options}
    if options.get("tags"):
        ours["WANDB_TAGS"] = ",".join(options["tags"])
    if rank:  # Several writers would corrupt one run, unless it is a shared one.
        is_shared = options.get("mode") == "shared"
        ours |= {"WANDB__PRIMARY": "false"} if is_shared else {"WANDB_MODE": "disabled"}
    return ours


def for_helpers(of_task: Mapping[str, str]) -> dict[str, str]:
    """Return the `WANDB_*` variables for a task's helper processes, such as Ray's workers.

    They get the task's settings, but its run only if that is a shared one.
    """
    ours = {name: value for name, value in of_task.items() if name.startswith("WANDB_")}
    if ours.get("WANDB_MODE") == "shared":
        return ours | {"WANDB__PRIMARY": "false"}
    of_the_run = ("WANDB_RUN_ID", "WANDB_RESUME", "WANDB_NAME")
    return {name: value for name, value in ours.items() if name not in of_the_run}
