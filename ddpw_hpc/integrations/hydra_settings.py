"""Reading the keys under `hydra.launcher`: submitit's, Platform's and the launcher's own."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ..control.config.platform_text import overlaid
from ..control.config.settings import layered
from ..spec import checks
from ..spec.errors import PlatformError, did_you_mean
from ..spec.kinds import is_queued
from ..spec.platform import FIELD_NAMES, Platform, given_fields
from ..spec.site import LOCAL
from . import slurm_parameters

_OWN_KEYS = ("profile", "parallelism", "pack")
_VERSION = re.compile(r"\s*([<>=!~]|[\d.*]+$)")


@dataclasses.dataclass(frozen=True)
class Settings:
    """What each trial of a multirun gets, and how the trials are run."""

    platform: Platform
    parallelism: int | None
    pack: bool


def read(chosen: Mapping[str, Any], fallback: Mapping[str, Any]) -> Settings:
    """Return the Settings for the keys that the user has chosen.

    They win over the profile, which wins over the launcher's defaults in `fallback`.
    """
    own, theirs, fields = _sorted_by_owner(chosen)
    profile = Platform.from_profile(str(own["profile"])) if "profile" in own else Platform()
    base = overlaid(profile, fields)
    defaults = {"nodes": base.n_nodes, "tasks_per_node": base.n_procs_per_node}
    if not base.name:
        defaults["name"] = fallback["name"]
    if not (base.timeout_min or base.timeout_seconds):
        defaults["timeout_min"] = fallback["timeout_min"]
    asked, at_once = slurm_parameters.translate(defaults | theirs)
    _refuse_contradictions(asked, {name: getattr(base, name) for name in fields})
    if "timeout_min" in asked and not base.timeout_seconds:
        # A worker's allocation is as long as submitit's, so a trial can have all of that time.
        # The limit on the trial itself is for the targets that have no allocations.
        asked["timeout_seconds"] = Platform(timeout_min=asked["timeout_min"]).timeout_min * 60  # type: ignore[operator]
    if "submitit_folder" in theirs and not base.console_logs:
        asked["console_logs"] = str(theirs["submitit_folder"]).partition("%")[0] or "."
    if "target" not in given_fields(base) and base.target == LOCAL and not base.allocation:
        asked["target"] = fallback["target"]
    asked["preload"] = list(dict.fromkeys(["hydra", *base.preload]))
    platform = overlaid(profile, layered(asked, fields) | {"preload": asked["preload"]})
    has_array = "array_parallelism" in theirs or is_queued(platform.target)
    parallelism = own.get("parallelism", at_once if has_array else None)
    if "array_parallelism" in theirs and parallelism != at_once:
        raise PlatformError(
            f"parallelism={parallelism} contradicts array_parallelism={at_once}. Give one of them."
        )
    return Settings(platform, parallelism, checks.flag("pack", own.get("pack", True)))


def _sorted_by_owner(chosen: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Split the keys that are set into the launcher's own, submitit's and Platform's."""
    own: dict[str, Any] = {}
    theirs: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    for key, value in chosen.items():
        # To submitit `python` is a program, and to Platform it is a constraint on the version.
        is_version = key == "python" and _VERSION.match(str(value))
        if key in _OWN_KEYS:
            owner = own
        elif key in slurm_parameters.KEYS and not is_version:
            owner = theirs
        elif key in FIELD_NAMES:
            owner = fields
        else:
            hint = did_you_mean(key, [*_OWN_KEYS, *sorted(slurm_parameters.KEYS), *FIELD_NAMES])
            raise PlatformError(f"There is no key {key!r}.{hint}")
        if value is not None:
            owner[key] = value
    return own, theirs, fields


def _refuse_contradictions(asked: dict[str, Any], fields: dict[str, Any]) -> None:
    for name in asked.keys() & fields.keys():
        if not isinstance(asked[name], dict):
            value = getattr(Platform(**{name: asked[name]}), name)
            if value != fields[name]:
                raise PlatformError(
                    f"{name}={fields[name]!r} contradicts submitit's keys, which ask for "
                    f"{value!r}. Give it in one way."
                )
